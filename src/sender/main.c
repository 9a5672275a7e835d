/*
 * The sender: a plain program that a relay starts, and that alone loads librdkafka. Whatever
 * becomes of it, the server's processes go on. It reads and writes common/protocol.h on standard
 * input.
 *
 * An orphan is inherited by process 1, which in a container is the postmaster, and that takes any
 * exit code but 0 for a crash. So wherever the relay may be gone, this exits with 0.
 */
#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/heap.h"
#include "common/version.h"
#include "sender/async_call.h"
#include "sender/dispatch/replies.h"
#include "sender/memory.h"
#include "sender/session.h"

#define RELAY STDIN_FILENO
#define WIND_UP_US MILLISECONDS(500)
#define WIND_UP_REST_US MILLISECONDS(5)

static pid_t relay_pid;

static void
leave(int signal_number)
{
	if (signal_number != SIGCONT || getppid() != relay_pid)
		_exit(0);
}

/* Unlike the end of the socket, SIGCONT reaches a sender that is stopped or stuck. */
static void
tie_to_relay(void)
{
	static const int signals[] = {SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
	struct sigaction action = {.sa_handler = leave, .sa_flags = SA_RESTART};
	sigset_t none;

	relay_pid = getppid();
	for (size_t i = 0; i < COUNT_OF(signals); i++)
		sigaction(signals[i], &action, NULL);
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	prctl(PR_SET_PDEATHSIG, SIGCONT);
}

/* Before PostgreSQL 16, data and WAL files are not closed at an exec. */
static void
close_inherited_files(void)
{
	DIR *files = opendir("/proc/self/fd");
	const struct dirent *entry;

	if (!files)
	{
		perror("could not list /proc/self/fd");
		_exit(EXIT_FAILURE);
	}
	while ((entry = readdir(files)))
		if (atoi(entry->d_name) > STDERR_FILENO && atoi(entry->d_name) != dirfd(files))
			close(atoi(entry->d_name));
	closedir(files);
}

/* False once the relay has hung up. */
static bool
listen_to_relay(Session *session, ByteQueue *in)
{
	Transfer transfer = byte_queue_receive(in, RELAY);
	Message message;
	Reading reading;

	if (in->out_of_memory)
		memory_exhausted();
	while ((reading = protocol_read(in, TO_SENDER, &message)) != READ_INCOMPLETE)
		if (reading == READ_MALFORMED || !session_take(session, &message))
		{
			fputs("the relay sent a message that is malformed or out of turn\n", stderr);
			_exit(EXIT_FAILURE);
		}
	byte_queue_trim(in);
	return transfer != TRANSFER_CLOSED;
}

static void
serve(Session *session)
{
	ByteQueue *out = &session->dispatch.replies.out;
	ByteQueue in = {0};
	HeapTrim trim = {0};
	bool has_input = true;

	for (session_set_time(session, clock_now(), clock_wall_ms());
		 !has_input || listen_to_relay(session, &in);
		 session_set_time(session, clock_now(), clock_wall_ms()))
	{
		int64_t rest_us = session_work(session);

		if (byte_queue_send(out, RELAY) == TRANSFER_CLOSED)
			return;
		has_input = async_call_wait(RELAY, byte_queue_length(out) > 0 ? POLLIN | POLLOUT : POLLIN,
									rest_us) &
					~POLLOUT;
		if (!has_input && session->dispatch.topics.busy.length == 0)
			heap_trim(&trim,
					  session->dispatch.finished + session->dispatch.pool.closed +
						  session->dispatch.lookups,
					  session->dispatch.now);
	}
}

int
main(int argc, char **argv)
{
	static Session session;
	socklen_t length = sizeof(int);
	int type;

	if (argc > 1 || getsockopt(RELAY, SOL_SOCKET, SO_TYPE, &type, &length) != 0)
	{
		printf(SENDER_PROGRAM " " EXTENSION_VERSION ", with librdkafka %s. Only the extension "
							  "can use it.\n",
			   producer_library_version());
		return argc == 2 && strcmp(argv[1], "--version") == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
	}
	tie_to_relay();
	close_inherited_files();
	async_call_open_pipe();
	srandom((unsigned) getpid());
	replies_add(&session.dispatch.replies,
				&(Message){MESSAGE_HELLO, .hello = {PROTOCOL_VERSION, bytes_of(EXTENSION_VERSION),
													bytes_of(producer_library_version())}});
	serve(&session);
	for (Instant deadline = clock_now() + WIND_UP_US;
		 !session_wind_up(&session) && clock_now() < deadline;
		 session_set_time(&session, clock_now(), clock_wall_ms()))
		async_call_wait(-1, 0, WIND_UP_REST_US);

	/* exit() would tear OpenSSL down under librdkafka's threads. */
	_exit(0);
}
