/*
 * The sender: a plain program that a relay starts as its child, and that alone loads librdkafka and
 * libcurl. It owns order, retries, topics, Kafka transactions, logins and the schema registry.
 * check() starts one of its own, to visit the brokers, and verify() one to read a topic.
 *
 * It is a process apart because those libraries run threads and can crash. In a background worker,
 * a crash would make the postmaster restart the whole server. Here it costs a new sender, to which
 * the relay gives the unanswered records again (common/protocol.h).
 *
 * Invariant: the loop in serve() waits only in poll(). Each call that can block runs on a thread of
 * its own (sender/async_call.h), and all decisions are in sender/session.h and sender/dispatch/,
 * which do no I/O. So the relay hears from a healthy sender every second, whatever Kafka does, and
 * `make unit` can run the decisions against a model of Kafka that fails at random.
 *
 * The first record for the topic "orders" takes these turns of the loop:
 *
 *   1. RECORD is read from the socket. The topic is not known, so a thread starts to look it up.
 *   2. That thread wakes the loop with the partitions. The record joins its partition's queue,
 *      and is handed to a producer.
 *   3. librdkafka wakes the loop with a delivery report. DELIVERED is written to the socket.
 *
 * Wherever the relay may be gone, the sender exits with 0. An orphan is inherited by process 1,
 * which in a container is the postmaster, and the postmaster takes any other exit code of a child
 * for a crash.
 */
#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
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

/* librdkafka allocates and frees up to a megabyte for each request. */
#define KEPT_BYTES (16 * 1024 * 1024)

static pid_t relay_pid;

static void
leave(int signal_number)
{
	if (signal_number != SIGCONT || getppid() != relay_pid)
		_exit(0);
}

/*
 * Makes the sender exit when the relay dies. A sender that is stopped or stuck would never see the
 * socket close, so the kernel is asked for SIGCONT, which wakes even a stopped process.
 */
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

/*
 * The mapping cannot be written, and close_inherited_files() then takes the descriptor away. So no
 * stray write of a library can change a record that the relay may still need.
 */
static Bytes
map_store(void)
{
	struct stat file;
	void *base;

	if (fstat(PROTOCOL_STORE_FILE, &file) != 0)
		return NULL_BYTES;
	base = mmap(NULL, (size_t) file.st_size, PROT_READ, MAP_SHARED, PROTOCOL_STORE_FILE, 0);
	if (base == MAP_FAILED)
	{
		perror("could not map the relay's records");
		_exit(EXIT_FAILURE);
	}
	madvise(base, (size_t) file.st_size, MADV_DONTDUMP);
	return (Bytes){base, (size_t) file.st_size};
}

/*
 * Before PostgreSQL 16, data and WAL files stay open across an exec. The sender would keep the disk
 * space of those that the server deletes.
 */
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
		if (!has_input && session->dispatch.topics.in_flight == 0 &&
			heap_trim_is_due(&trim,
							 session->dispatch.finished + session->dispatch.pool.closed +
								 session->dispatch.lookups,
							 session->dispatch.now))
		{
			session_shed_memory(session);
			heap_trim();
		}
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
	heap_keep_freed(KEPT_BYTES);
	tie_to_relay();
	session.store = map_store();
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
