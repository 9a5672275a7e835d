/*
 * Starts the sender as a child, and sees it to its end.
 *
 * The child gets a socket as its input, a pipe for its output, which goes to the server's log, and
 * the store of records. It has a process group of its own, so that the postmaster's signals leave
 * the relay time to drain. Of the server's environment it inherits only what the dynamic loader
 * needs. Its options, and the variables that its libraries read, go through the socket, so no
 * secret shows in /proc.
 */
#include "postgres.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"

#include "relay/deliver/sender_link.h"
#include "relay/deliver/topic_watch.h"
#include "server/encoding.h"
#include "server/packing.h"
#include "settings/kafka/kafka_options.h"
#include "settings/kafka/new_topics.h"
#include "settings/syntax.h"
#include "server/problem.h"

#define SILENCE_SECONDS 5
#define AWAIT_MS 20
#define SOCKET_BYTES (1024 * 1024)
#define OUTPUT_BYTES 16384

/* A killed process goes at once, unless it is stuck in the kernel. */
#define KILL_WAIT_MS 2000

/* What OpenSSL, libcurl, Kerberos and the resolver read. A proxy's address can hold a password. */
static const char *const variables[] = {
	"ALL_PROXY",   "CURL_CA_BUNDLE", "HOSTALIASES",	  "HTTPS_PROXY",	 "KRB5_CONFIG",
	"LOCALDOMAIN", "NO_PROXY",		 "OPENSSL_CONF",  "OPENSSL_MODULES", "RES_OPTIONS",
	"SASL_PATH",   "SSL_CERT_DIR",	 "SSL_CERT_FILE", "all_proxy",		 "http_proxy",
	"https_proxy", "no_proxy"};

/* The variables that sender/login/aws_iam.c reads. The first three are secrets. */
#define AWS_SECRETS 3
static const char *const aws_variables[] = {"AWS_SECRET_ACCESS_KEY",
											"AWS_SESSION_TOKEN",
											"AWS_CONTAINER_AUTHORIZATION_TOKEN",
											"AWS_ACCESS_KEY_ID",
											"AWS_CA_BUNDLE",
											"AWS_CONFIG_FILE",
											"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
											"AWS_CONTAINER_CREDENTIALS_FULL_URI",
											"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
											"AWS_DEFAULT_REGION",
											"AWS_EC2_METADATA_DISABLED",
											"AWS_EC2_METADATA_SERVICE_ENDPOINT",
											"AWS_ENDPOINT_URL",
											"AWS_ENDPOINT_URL_STS",
											"AWS_PROFILE",
											"AWS_REGION",
											"AWS_ROLE_ARN",
											"AWS_ROLE_SESSION_NAME",
											"AWS_SHARED_CREDENTIALS_FILE",
											"AWS_WEB_IDENTITY_TOKEN_FILE",
											"HOME"};

static void
pack_pair(StringInfo out, const char *name, const char *value)
{
	pack_bytes(out, bytes_of(name));
	pack_bytes(out, bytes_of(value));
}

static void
pass_variable(SenderLink *link, StringInfo environment, const char *name, bool is_secret)
{
	KafkaOption *masked = palloc(sizeof(KafkaOption));

	if (!getenv(name))
		return;
	*masked =
		(KafkaOption){pstrdup(name), getenv(name), is_secret || strchr(getenv(name), '@') != NULL};
	link->options = lappend(link->options, masked);
	pack_pair(environment, name, masked->value);
}

static NewTopics
pack_new_topics(const char *text)
{
	NewTopicsSetting setting;
	StringInfoData configs;

	setting_problem_raise("new_topics", new_topics_parse(text, &setting));
	initStringInfo(&configs);
	foreach_ptr(const Property, config, setting.configs)
		pack_pair(&configs, config->name, config->value);
	return (NewTopics){setting.enabled, setting.partitions, setting.replicas,
					   (uint32) setting.most_per_day, packed_bytes(&configs)};
}

void
sender_link_init(SenderLink *link, const RelaySettings *settings, SenderMode mode)
{
	StringInfoData options, environment;

	*link = (SenderLink){.options = kafka_options_load(settings),
						 .process = {.socket = PGINVALID_SOCKET, .output = -1}};
	setting_problem_raise("schema_registry", syntax_registry(settings->schema_registry));
	initStringInfo(&options);
	foreach_ptr(const KafkaOption, option, link->options)
		pack_pair(&options, option->name, option->value);
	initStringInfo(&environment);
	for (size_t i = 0; i < lengthof(variables); i++)
		pass_variable(link, &environment, variables[i], false);
	for (size_t i = 0; kafka_options_use_aws(link->options) && i < lengthof(aws_variables); i++)
		pass_variable(link, &environment, aws_variables[i], i < AWS_SECRETS);
	link->configuration =
		(Configure){.mode = mode,
					.brokers = bytes_of(pstrdup(settings->brokers)),
					.options = packed_bytes(&options),
					.environment = packed_bytes(&environment),
					.position_topic = bytes_of(pstrdup(settings->position_topic)),
					.registry = bytes_of(pstrdup(settings->schema_registry)),
					.hold_rejected = settings->on_error == ON_ERROR_STOP,
					.missing_topic_timeout_ms = (uint32) settings->missing_topic_timeout_ms,
					.buffer_bytes = (uint64) settings->max_buffer_kb * 1024,
					.new_topics = pack_new_topics(settings->new_topics)};
}

/* Where the program should be: beside this library. */
static char *
program_path(void)
{
	char directory[MAXPGPATH];
	Dl_info library;

	if (!dladdr((void *) program_path, &library))
		PROBLEM_RAISE(LIBRARY_PATH_UNKNOWN);
	strlcpy(directory, library.dli_fname, sizeof(directory));
	get_parent_directory(directory);
	return psprintf("%s/" SENDER_PROGRAM, directory);
}

/* Returns 0, or an errno. */
static int
spawn(pid_t *pid, char *path, int socket, int output, int store)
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

	/* The postmaster signals a worker's whole process group, so the sender gets its own. */
	if (!(error = posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP)) &&
		!(error = posix_spawn_file_actions_adddup2(&files, socket, STDIN_FILENO)) &&
		!(error = posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO)) &&
		!(error = posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO)) &&
		!(error = store < 0 ? posix_spawn_file_actions_addclose(&files, PROTOCOL_STORE_FILE)
							: posix_spawn_file_actions_adddup2(&files, store, PROTOCOL_STORE_FILE)))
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

static void
kill_process(SenderProcess *process)
{
	close_once(&process->socket);
	if (process->pid)
		kill(process->pid, SIGKILL);
}

/* Whether the process has exited. It does not wait. */
static bool
reap_process(SenderProcess *process)
{
	if (process->pid && waitpid(process->pid, &process->status, WNOHANG) != 0)
		process->pid = 0;
	return process->pid == 0;
}

static void
await_exit(SenderProcess *process, int timeout_ms)
{
	Instant deadline = clock_after(clock_now(), timeout_ms);

	while (!reap_process(process) && clock_now() < deadline)
		pg_usleep(500);
}

/* Hangs up, gives the process `grace_ms` to exit, kills it and reaps it. Raises no error. */
static void
end_process(SenderProcess *process, int grace_ms)
{
	close_once(&process->socket);
	await_exit(process, grace_ms);
	kill_process(process);
	await_exit(process, KILL_WAIT_MS);
	close_once(&process->output);
}

static void
start_process(SenderProcess *process, int store)
{
	char *path = program_path();
	int sockets[2] = {-1, -1}, output[2] = {-1, -1};
	pid_t pid = 0;
	int error;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0 ||
		pipe2(output, O_CLOEXEC | O_NONBLOCK) != 0)
		error = errno;
	else
		error = spawn(&pid, path, sockets[1], output[1], store);
	close_once(&sockets[1]);
	close_once(&output[1]);
	*process = (SenderProcess){error ? 0 : pid, sockets[0], output[0], 0};
	if (!error)
	{
		setsockopt(process->socket, SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BYTES}, sizeof(int));
		return;
	}
	end_process(process, 0);
	if (error == ENOENT || error == EACCES || error == ENOEXEC)
		PROBLEM_RAISE(SENDER_MISSING, path, strerror(error));
	PROBLEM_RAISE(SENDER_NOT_STARTED, path, strerror(error));
}

void
sender_link_open(SenderLink *link, int store)
{
	Assert(link->state == LINK_ENDED);
	start_process(&link->process, store);
	link->state = LINK_GREETING;
	link->socket_changes++;
	link->listened_at = clock_now();
	link->silence_us = 0;
	link->last_words[0] = link->loss[0] = '\0';
}

void
sender_link_close(SenderLink *link, int grace_ms)
{
	end_process(&link->process, grace_ms);
	byte_queue_free(&link->in);
	byte_queue_free(&link->out);
	link->state = LINK_ENDED;
}

char *
sender_link_text(const SenderLink *link, Bytes text)
{
	return encoding_from_utf8(bytes_of(
		kafka_options_redact(link->options, text.data ? pnstrdup(text.data, text.length) : "")));
}

/* Kills the sender. Without a `cause`, its exit status will serve as one once it is reaped. */
static void
end(SenderLink *link, const char *cause)
{
	strlcpy(link->loss, cause ? cause : "", sizeof(link->loss));
	kill_process(&link->process);
	byte_queue_free(&link->out);
	link->socket_changes++;
	link->state = LINK_ENDING;
}

void
sender_link_distrust(SenderLink *link)
{
	byte_queue_consume(&link->in, byte_queue_length(&link->in));
	if (link->state == LINK_GREETING || link->state == LINK_OPEN)
		end(link, "sent a message that makes no sense, and was killed");
}

static void
check_memory(const SenderLink *link)
{
	if (link->in.out_of_memory || link->out.out_of_memory)
		problem_raise(problem_detail(PROBLEM(OUT_OF_MEMORY),
									 "Failed on a message to or from the sender process."));
}

void
sender_link_send(SenderLink *link, const Message *message)
{
	if (link->state == LINK_OPEN)
		protocol_write(&link->out, message);
	check_memory(link);
}

/*
 * A failure to write is ignored: reading will show that the sender has hung up, after its last
 * messages.
 */
void
sender_link_flush(SenderLink *link)
{
	if (link->state == LINK_OPEN)
		byte_queue_send(&link->out, link->process.socket);
}

static void
log_output(SenderLink *link)
{
	char text[OUTPUT_BYTES];
	ssize_t length = read(link->process.output, text, sizeof(text));
	char *output, *line;

	if (length <= 0)
		return;
	output = pchomp(sender_link_text(link, (Bytes){text, (size_t) length}));
	ereport(LOG, errmsg("the pglsn_kafka sender printed: %s", output));
	line = strrchr(output, '\n') ? strrchr(output, '\n') + 1 : output;
	strlcpy(link->last_words, line,
			pg_mbcliplen(line, (int) strlen(line), sizeof(link->last_words) - 1) + 1);
}

static void
explain_exit(SenderLink *link)
{
	int status = link->process.status;
	const char *how = WIFSIGNALED(status)
						  ? psprintf("was ended by signal %d (%s)", WTERMSIG(status),
									 pg_strsignal(WTERMSIG(status)))
						  : psprintf("exited with code %d", WEXITSTATUS(status));

	snprintf(link->loss, sizeof(link->loss), "%s%s%s", how, link->last_words[0] ? ": " : "",
			 link->last_words);
}

void
sender_link_listen(SenderLink *link, Instant now)
{
	/*
	 * Count at most one heartbeat of silence for each call. If the relay itself was held up, as
	 * when the whole machine is paused, that is no sign of a hung sender.
	 */
	int64 waited_us = Min(now - link->listened_at, MILLISECONDS(PROTOCOL_HEARTBEAT_MS));
	Transfer transfer;

	link->listened_at = now;
	if (link->state == LINK_ENDING && reap_process(&link->process))
	{
		log_output(link);
		if (!link->loss[0])
			explain_exit(link);
		sender_link_close(link, 0);
	}
	if (link->state != LINK_GREETING && link->state != LINK_OPEN)
		return;
	transfer = byte_queue_receive(&link->in, link->process.socket);
	check_memory(link);
	link->silence_us = transfer == TRANSFER_SOME ? 0 : link->silence_us + waited_us;
	if (transfer == TRANSFER_CLOSED)
		end(link, NULL);
	else if (link->silence_us > SECONDS(SILENCE_SECONDS))
		end(link, "did not answer for " CppAsString2(SILENCE_SECONDS) " seconds, and was killed");
}

static void
take_hello(SenderLink *link, const Hello *hello)
{
	snprintf(link->release, sizeof(link->release), "%s", sender_link_text(link, hello->release));
	snprintf(link->library, sizeof(link->library), "%s", sender_link_text(link, hello->library));
	if (hello->protocol != PROTOCOL_VERSION)
		problem_raise(
			problem_detail(PROBLEM(SENDER_OF_OTHER_VERSION, program_path()),
						   "It is version %s, with protocol %u. The library is version %s, with "
						   "protocol %d.",
						   link->release, hello->protocol, EXTENSION_VERSION, PROTOCOL_VERSION));
	link->state = LINK_OPEN;
	sender_link_send(link, &(Message){MESSAGE_CONFIGURE, .configure = link->configuration});
}

bool
sender_link_next(SenderLink *link, Message *message)
{
	Reading reading;

	if (link->state != LINK_GREETING && link->state != LINK_OPEN)
		return false;
	if ((reading = protocol_read(&link->in, TO_RELAY, message)) == READ_INCOMPLETE)
		return false;
	if (reading == READ_MALFORMED ||
		(link->state == LINK_GREETING) != (message->type == MESSAGE_HELLO))
	{
		sender_link_distrust(link);
		return false;
	}
	if (message->type == MESSAGE_HELLO)
		take_hello(link, &message->hello);
	else if (message->type == MESSAGE_STATUS)
		log_output(link);
	return true;
}

void
sender_link_raise(const SenderLink *link, const Failed *failed)
{
	Problem *problem = problem_new(failed->code, sender_link_text(link, failed->message));

	problem_raise(problem_passing_on(problem, problem->sqlstate,
									 sender_link_text(link, failed->detail),
									 sender_link_text(link, failed->hint)));
}

void
sender_link_await(SenderLink *link, MessageType type, Message *message, void (*idle)(void))
{
	for (;; sender_link_listen(link, clock_now()))
	{
		int events = WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH;

		while (sender_link_next(link, message))
			if (message->type == type)
				return;
			else if (message->type == MESSAGE_FAILED)
				sender_link_raise(link, &message->failed);
			else if (message->type == MESSAGE_WATCHED)
				topic_watch_take(&message->watched);
			else if (message->type != MESSAGE_HELLO && message->type != MESSAGE_STATUS &&
					 message->type != MESSAGE_BROKER)
				sender_link_distrust(link);
		if (link->state == LINK_ENDED)
			PROBLEM_RAISE(SENDER_LOST, link->loss);
		sender_link_flush(link);
		if (link->state != LINK_ENDING)
			events |=
				WL_SOCKET_READABLE | (byte_queue_length(&link->out) ? WL_SOCKET_WRITEABLE : 0);
		WaitLatchOrSocket(MyLatch, events, link->process.socket, AWAIT_MS, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		idle();
	}
}

void
sender_link_allow_cancel(void)
{
	CHECK_FOR_INTERRUPTS();
}

void
sender_link_close_callback(int code, Datum link)
{
	sender_link_close((SenderLink *) DatumGetPointer(link), 0);
}
