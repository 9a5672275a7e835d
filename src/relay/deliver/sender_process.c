#include "postgres.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/protocol.h"
#include "relay/deliver/sender_process.h"

#define SOCKET_BYTES (1024 * 1024)
#define OUTPUT_BYTES 16384

/* A killed process goes at once, unless it is stuck in the kernel. */
#define KILL_WAIT_MS 2000

char *
sender_process_path(void)
{
	char directory[MAXPGPATH];
	Dl_info library;

	if (!dladdr((void *) sender_process_path, &library))
		elog(ERROR, "could not find the path of the pglsn_kafka library");
	strlcpy(directory, library.dli_fname, sizeof(directory));
	get_parent_directory(directory);
	return psprintf("%s/" SENDER_PROGRAM, directory);
}

/* Returns an errno. */
static int
spawn(pid_t *pid, char *path, int socket, int output)
{
	static const char *const passed_on[] = {"LD_LIBRARY_PATH", "ASAN_OPTIONS", "UBSAN_OPTIONS"};
	char *arguments[] = {path, NULL};
	char *environment[lengthof(passed_on) + 1] = {0};
	posix_spawn_file_actions_t files;
	posix_spawnattr_t attributes;
	int error;

	for (size_t i = 0, count = 0; i < lengthof(passed_on); i++)
		if (getenv(passed_on[i]))
			environment[count++] = psprintf("%s=%s", passed_on[i], getenv(passed_on[i]));
	posix_spawn_file_actions_init(&files);
	posix_spawnattr_init(&attributes);

	/* What the postmaster sends to the relay's group must leave the relay time to drain. */
	if (!(error = posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP)) &&
		!(error = posix_spawn_file_actions_adddup2(&files, socket, STDIN_FILENO)) &&
		!(error = posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO)) &&
		!(error = posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO)))
		error = posix_spawn(pid, path, &files, &attributes, arguments, environment);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&files);
	return error;
}

static void
close_once(int *descriptor)
{
	if (*descriptor >= 0)
		close(*descriptor);
	*descriptor = -1;
}

void
sender_process_start(SenderProcess *process)
{
	char *path = sender_process_path();
	int sockets[2] = {-1, -1}, output[2] = {-1, -1};
	pid_t pid = 0;
	int error;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0 ||
		pipe2(output, O_CLOEXEC | O_NONBLOCK) != 0)
		error = errno;
	else
		error = spawn(&pid, path, sockets[1], output[1]);
	close_once(&sockets[1]);
	close_once(&output[1]);
	*process = (SenderProcess){error ? 0 : pid, sockets[0], output[0], 0};
	if (!error)
	{
		setsockopt(process->socket, SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BYTES}, sizeof(int));
		return;
	}
	sender_process_end(process, 0);
	if (error == ENOENT || error == EACCES || error == ENOEXEC)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FILE),
				errmsg("could not run \"%s\": %s", path, strerror(error)),
				errhint("Install the whole extension again. The program belongs beside the "
						"library, where the server's user must be able to run it."));
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
			errmsg("could not run \"%s\": %s", path, strerror(error)),
			errhint("Check the server's free memory, and its limits on processes and files."));
}

char *
sender_process_output(SenderProcess *process)
{
	char text[OUTPUT_BYTES];
	ssize_t length = read(process->output, text, sizeof(text));

	return length > 0 ? pnstrdup(text, (size_t) length) : NULL;
}

void
sender_process_kill(SenderProcess *process)
{
	close_once(&process->socket);
	if (process->pid)
		kill(process->pid, SIGKILL);
}

bool
sender_process_reap(SenderProcess *process)
{
	if (process->pid && waitpid(process->pid, &process->status, WNOHANG) != 0)
		process->pid = 0;
	return process->pid == 0;
}

static void
await_exit(SenderProcess *process, int timeout_ms)
{
	Instant deadline = clock_after(clock_now(), timeout_ms);

	while (!sender_process_reap(process) && clock_now() < deadline)
		pg_usleep(500);
}

void
sender_process_end(SenderProcess *process, int grace_ms)
{
	close_once(&process->socket);
	await_exit(process, grace_ms);
	sender_process_kill(process);
	await_exit(process, KILL_WAIT_MS);
	close_once(&process->output);
}
