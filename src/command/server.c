/*
 * The private server is as small as PostgreSQL allows, and listens only on a socket in its own data
 * directory. It must not outlive the command: an exit stops it through atexit(), and if the command
 * is killed, the kernel sends it SIGINT (PR_SET_PDEATHSIG).
 *
 * Signals are read from a signalfd in the same poll() as the server's log, so no handler does any
 * work.
 */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command/folder.h"
#include "command/say.h"
#include "command/server.h"
#include "common/clock.h"

#define STOP_US SECONDS(8) /* a container is killed after ten */
#define WITH_IO_WORKERS 18

/*
 * This file shows that the command made a data directory, and so may overwrite its configuration.
 * The number is the version of the folder's layout.
 */
#define STAMP COMMAND ".1"

static const char *const configuration = "# Written at each start of " COMMAND ".\n"
										 "listen_addresses = ''\n"
										 "port = " SERVER_PORT "\n"
										 "unix_socket_directories = '.'\n"
										 "shared_preload_libraries = 'pglsn_kafka'\n"
										 "pglsn_kafka.databases = ''\n"
										 "wal_level = minimal\n"
										 "max_wal_senders = 0\n"
										 "max_replication_slots = 0\n"
										 "max_logical_replication_workers = 0\n"
										 "max_connections = 10\n"
										 "max_worker_processes = 4\n"
										 "max_parallel_workers = 0\n"
										 "autovacuum_max_workers = 1\n"
										 "shared_buffers = 2MB\n"
										 "huge_pages = off\n"
										 "dynamic_shared_memory_type = mmap\n"
										 "min_wal_size = 2MB\n"
										 "jit = off\n"
										 "timezone = 'UTC'\n"
										 "lc_messages = 'C'\n"
										 "log_timezone = 'UTC'\n"
										 "log_checkpoints = off\n"
										 "log_min_error_statement = panic\n"
										 "log_line_prefix = '" SERVER_LOG_PREFIX "'\n";

ServerLog server_log;

static pid_t child; /* initdb or the postmaster */
static int child_status;
static int signals, log_output;

const char *
server_program(const char *name)
{
	char *own_path = realpath("/proc/self/exe", NULL);
	const char *beside = text("%s/%s", own_path ? dirname(own_path) : PG_BINDIR, name);

	return access(beside, X_OK) == 0 ? beside : text(PG_BINDIR "/%s", name);
}

void
server_forget_client_variables(void)
{
	for (char **entry = environ; *entry;)
		if (strncmp(*entry, "PG", 2) == 0 && strchr(*entry, '='))
		{
			unsetenv(text("%.*s", (int) strcspn(*entry, "="), *entry));
			entry = environ;
		}
		else
			entry++;
}

/* In a session of its own, so that a terminal's signals reach it only through the command. */
static void
spawn(const char *const *arguments, int output)
{
	sigset_t none;

	if ((child = fork()) < 0)
		die("cannot start %s: %s", arguments[0], strerror(errno));
	if (child > 0)
		return;
	sigemptyset(&none);
	signal(SIGTERM, SIG_DFL);
	signal(SIGINT, SIG_DFL);
	sigprocmask(SIG_SETMASK, &none, NULL);
	setsid();
	prctl(PR_SET_PDEATHSIG, SIGINT);
	dup2(output, STDOUT_FILENO);
	dup2(log_output, STDERR_FILENO);
	if (chdir("/") == 0)
		execv(arguments[0], (char *const *) (const void *) arguments);
	fprintf(stderr, "cannot run %s: %s\n", arguments[0], strerror(errno));
	_exit(1);
}

/* Process 1 also inherits orphans. */
static void
reap(void)
{
	int status;

	for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
		if (ended == child)
		{
			child = 0;
			child_status = status;
		}
}

/* Returns whether the command was asked to stop. */
static bool
await_news(int milliseconds)
{
	struct pollfd news[] = {{signals, POLLIN, 0}, {server_log.pipe, POLLIN, 0}};
	struct signalfd_siginfo signal;
	bool stopping = false;

	poll(news, 2, milliseconds);
	while (read(signals, &signal, sizeof(signal)) == sizeof(signal))
		if (signal.ssi_signo == SIGHUP && child)
			kill(child, SIGHUP);
		else
			stopping |= signal.ssi_signo == SIGTERM || signal.ssi_signo == SIGINT;
	reap();
	return stopping;
}

static void
stop(void)
{
	Instant deadline = clock_now() + STOP_US;

	if (server_log.detail == LOG_NOTES)
		server_log.detail = LOG_WARNINGS;
	if (child)
		kill(child, SIGINT);
	while (child)
	{
		if (clock_now() > deadline)
			kill(child, SIGQUIT);
		await_news(100);
		server_log_read(&server_log);
	}
}

static void
listen_for_signals(void)
{
	int ends[2];
	sigset_t wanted;

	sigemptyset(&wanted);
	sigaddset(&wanted, SIGTERM);
	sigaddset(&wanted, SIGINT);
	sigaddset(&wanted, SIGHUP);
	sigaddset(&wanted, SIGCHLD);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	if ((signals = signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC)) < 0 ||
		pipe2(ends, O_CLOEXEC) != 0)
		die("cannot start the private server: %s", strerror(errno));
	server_log.pipe = ends[0];
	log_output = ends[1];
	fcntl(server_log.pipe, F_SETFL, O_NONBLOCK);
	atexit(stop);
}

/*
 * initdb works under another name, so that a data directory which it did not finish is never used.
 */
static void
make_data(const char *data, bool is_lasting)
{
	const char *unfinished = text("%s.new", data);

	folder_remove(unfinished);
	spawn((const char *const[]){server_program("initdb"), "--username=" SERVER_USER, "--auth=trust",
								"--encoding=UTF8", "--locale=C", "--wal-segsize=1", "--no-sync",
								unfinished, NULL},
		  open("/dev/null", O_WRONLY | O_CLOEXEC));
	while (child)
	{
		if (await_news(-1))
			exit(0);
		server_log_read(&server_log);
	}
	if (child_status != 0)
		die("cannot make the private server's files in \"%s\": %s", data, server_log.last_error);

	folder_touch(text("%s/" STAMP, unfinished));

	/* One call for all its files, where initdb would wait for each. */
	if (is_lasting)
		syncfs(open(unfinished, O_RDONLY | O_CLOEXEC));
	if (rename(unfinished, data) != 0)
		die("cannot make \"%s\": %s", data, strerror(errno));
}

static void
require_own_version(const char *data)
{
	FILE *file = fopen(text("%s/PG_VERSION", data), "re");
	int major = 0;

	if (!file || fscanf(file, "%d", &major) != 1)
		die("\"%s\" is not a data directory that this user can read; change PGLSN_STATE_DIR", data);
	fclose(file);
	if (major != PG_MAJOR)
		die("PGLSN_STATE_DIR was made with PostgreSQL %d, and this " COMMAND
			" has %d. Use the build "
			"for %d.",
			major, PG_MAJOR, major);
}

static void
configure(const char *data, bool is_lasting)
{
	const char *path = text("%s/postgresql.conf", data);
	FILE *file = fopen(path, "we");

	if (!file || fputs(configuration, file) < 0 ||
		fputs(is_lasting ? "max_wal_size = 64MB\n"
						 : "max_wal_size = 8MB\nfsync = off\nautovacuum = off\n",
			  file) < 0 ||
		(PG_MAJOR >= WITH_IO_WORKERS && fputs("io_method = sync\n", file) < 0) || fclose(file) != 0)
		die("cannot write \"%s\": %s", path, strerror(errno));

	/*
	 * These are stale: the folder's lock proves that no server runs, even if its old pid is in use.
	 */
	unlink(text("%s/postmaster.pid", data));
	unlink(text("%s/.s.PGSQL." SERVER_PORT ".lock", data));
	unlink(text("%s/postgresql.auto.conf", data));

	/* Kubernetes opens a volume to its group at each mount. */
	chmod(data, 0700);
}

void
server_start(const char *folder, bool is_lasting)
{
	const char *data = text("%s/" FOLDER_DATA, folder);

	listen_for_signals();
	if (access(data, F_OK) != 0)
		make_data(data, is_lasting);
	if (access(text("%s/" STAMP, data), F_OK) != 0)
		die("\"%s\" was not made by " COMMAND
			", or this user cannot read it; change PGLSN_STATE_DIR",
			data);
	require_own_version(data);
	configure(data, is_lasting);
	spawn((const char *const[]){server_program("postgres"), "-D", data, NULL}, log_output);
}

void
server_wait(int milliseconds)
{
	if (await_news(milliseconds))
		exit(0);
	if (child)
		return;
	server_log_read(&server_log);
	die("the private server has ended: %s",
		server_log.last_error[0] ? server_log.last_error : "it gave no reason");
}
