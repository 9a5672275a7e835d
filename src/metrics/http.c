/*
 * The HTTP worker: a background worker that serves /metrics and /healthz.
 *
 * It is a process apart from the relays because monitoring matters most when they are down. It
 * connects to no database and reads only shared memory. libmicrohttpd runs with no threads, from
 * this process's own wait, so its callbacks may use the server's memory and locks.
 *
 * Invariant: no client can make the worker wait, or keep a scrape out. Every socket is
 * non-blocking, a connection carries one request and lasts at most ten seconds, and beyond
 * MAX_CLIENTS the oldest is dismissed.
 *
 * For example, 32 clients connect and each sends a byte a second. Prometheus connects as the 33rd,
 * is answered at once, and the oldest of the others is cut off. The rest go after their ten
 * seconds.
 *
 * The worker follows reloads. It exits with code 0 on SIGTERM, and when pglsn_kafka.http_port
 * becomes 0.
 */
#include "postgres.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

#include <microhttpd.h>

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "common/clock.h"
#include "metrics/prometheus.h"
#include "server/compat.h"
#include "server/problem.h"
#include "server/readable.h"
#include "server/shared.h"
#include "server/workers.h"
#include "settings/settings.h"

#define STEP_MS 1000
#define BACKLOG 128

#define MAX_CLIENTS 32
#define MAX_SOCKETS (MAX_CLIENTS + 8) /* a dismissed client's socket takes a few turns to close */
#define MAX_REQUEST_BYTES ((size_t) 16 * 1024)
#define IDLE_SECONDS 5
#define TOTAL_MS 10000

#define PLAIN_TEXT "text/plain; charset=utf-8"
#define PROMETHEUS_TEXT "text/plain; version=0.0.4; charset=utf-8"

/* libmicrohttpd limits only silence, which a client that sends a byte a second would outlast. */
typedef struct Client
{
	bool connected;
	bool dismissed;
	pgsocket socket;
	Instant deadline;
} Client;

typedef struct Answer
{
	unsigned int status;
	const char *type;
	const char *body;
} Answer;

static struct MHD_Daemon *server;
static Client clients[MAX_SOCKETS];
static MemoryContext answer_context;

PGDLLEXPORT void pglsn_kafka_http_main(Datum argument);

static Answer
answer_health(void)
{
	List *statuses = shared_snapshot();
	const char *launcher_error = shared_copy_error(shared->launcher_error);
	StringInfoData reasons;

	initStringInfo(&reasons);
	if (launcher_error[0] != '\0')
		appendStringInfo(&reasons, "%s\n", launcher_error);
	foreach_ptr(const RelayStatus, status, statuses)
		if (status->state == RELAY_RETRYING || status->state == RELAY_BLOCKED)
			appendStringInfo(&reasons, "%s: %s: %s\n", status->database,
							 shared_state_name(status->state), status->last_error);
	if (reasons.len == 0)
		return (Answer){MHD_HTTP_OK, PLAIN_TEXT, "ok\n"};
	return (Answer){MHD_HTTP_SERVICE_UNAVAILABLE, PLAIN_TEXT,
					readable_bytes(reasons.data, PG_UTF8)};
}

static Answer
answer_request(const char *method, const char *path)
{
	bool metrics = strcmp(path, "/metrics") == 0;

	if (!metrics && strcmp(path, "/healthz") != 0)
		return (Answer){MHD_HTTP_NOT_FOUND, PLAIN_TEXT, "not found; try /metrics or /healthz\n"};
	if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
		return (Answer){MHD_HTTP_METHOD_NOT_ALLOWED, PLAIN_TEXT, "only GET and HEAD\n"};
	return metrics ? (Answer){MHD_HTTP_OK, PROMETHEUS_TEXT, prometheus_text()} : answer_health();
}

/* An error, which can only be a lack of memory, must not unwind through libmicrohttpd. */
static void
answer_safely(const char *method, const char *path, Answer *answer)
{
	MemoryContext caller = MemoryContextSwitchTo(answer_context);

	PG_TRY();
	{
		*answer = answer_request(method, path);
	}
	PG_CATCH();
	{
		EmitErrorReport();
		FlushErrorState();
		*answer = (Answer){MHD_HTTP_INTERNAL_SERVER_ERROR, PLAIN_TEXT, "see the server log\n"};
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
}

/* Answers as soon as the headers are in, so no request's body is ever read. */
static enum MHD_Result
on_request(void *unused, struct MHD_Connection *connection, const char *path, const char *method,
		   const char *version, const char *upload, size_t *upload_size, void **request_state)
{
	enum MHD_Result result = MHD_NO;
	struct MHD_Response *response;
	Answer answer;

	answer_safely(method, path, &answer);
	response = MHD_create_response_from_buffer(strlen(answer.body), unconstify(char *, answer.body),
											   MHD_RESPMEM_MUST_COPY);
	MemoryContextReset(answer_context);
	if (!response)
		return MHD_NO;

	/* With one request for each connection, the connection's deadline bounds the request. */
	if (MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, answer.type) &&
		MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close") &&
		MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD"))
		result = MHD_queue_response(connection, answer.status, response);
	MHD_destroy_response(response);
	return result;
}

static void
on_connection(void *unused, struct MHD_Connection *connection, void **state,
			  enum MHD_ConnectionNotificationCode event)
{
	if (event != MHD_CONNECTION_NOTIFY_STARTED)
	{
		if (*state)
			((Client *) *state)->connected = false;
		return;
	}
	for (Client *client = clients; client < clients + MAX_SOCKETS; client++)
	{
		if (client->connected)
			continue;
		client->connected = true;
		client->dismissed = false;
		client->socket =
			MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
		client->deadline = clock_after(clock_now(), TOTAL_MS);
		*state = client;
		return;
	}
}

/* The library sees the end of the stream, and closes the socket itself. */
static void
dismiss(Client *client)
{
	shutdown(client->socket, SHUT_RDWR);
	client->dismissed = true;
}

/*
 * Dismisses the overdue clients, and the oldest if there are too many, so that a scrape always gets
 * in.
 */
static void
dismiss_clients(void)
{
	Instant now = clock_now();
	Client *oldest = NULL;
	int count = 0;

	for (Client *client = clients; client < clients + MAX_SOCKETS; client++)
	{
		if (client->connected && client->deadline <= now)
			dismiss(client);
		if (!client->connected || client->dismissed)
			continue;
		count++;
		if (!oldest || client->deadline < oldest->deadline)
			oldest = client;
	}
	if (count > MAX_CLIENTS)
		dismiss(oldest);
}

/* Takes over a socket that listens. False, with the socket closed, if that fails. */
static bool
start_server(pgsocket listener)
{
	if (!answer_context)
		answer_context =
			AllocSetContextCreate(TopMemoryContext, "pglsn_kafka answer", ALLOCSET_DEFAULT_SIZES);
	server = MHD_start_daemon(
		MHD_NO_FLAG, 0, NULL, NULL, on_request, NULL, MHD_OPTION_LISTEN_SOCKET, listener,
		MHD_OPTION_CONNECTION_LIMIT, (unsigned int) MAX_SOCKETS, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
		MAX_REQUEST_BYTES, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned int) IDLE_SECONDS,
		MHD_OPTION_NOTIFY_CONNECTION, on_connection, NULL, MHD_OPTION_END);

	/* Whether libmicrohttpd has closed the socket after a failure depends on how far it got. */
	if (!server && fcntl(listener, F_GETFD) != -1)
		close(listener);
	return server != NULL;
}

static void
stop_server(void)
{
	if (server)
		MHD_stop_daemon(server);
	server = NULL;
}

static void
add_sockets(WaitEventSet *events)
{
	MHD_socket highest = -1;
	fd_set readers;
	fd_set writers;
	fd_set others;

	FD_ZERO(&readers);
	FD_ZERO(&writers);
	FD_ZERO(&others);
	if (!MHD_get_fdset(server, &readers, &writers, &others, &highest))
		PROBLEM_RAISE(HTTP_SOCKETS_UNKNOWN);
	for (int descriptor = 0; descriptor <= highest; descriptor++)
	{
		uint32 wanted = (FD_ISSET(descriptor, &readers) ? WL_SOCKET_READABLE : 0) |
						(FD_ISSET(descriptor, &writers) ? WL_SOCKET_WRITEABLE : 0);

		if (wanted != 0)
			AddWaitEventToSet(events, wanted, descriptor, NULL, NULL);
	}
}

/* Waits for the latch or a client, for at most timeout_ms, and serves whoever is ready. */
static void
serve_once(long timeout_ms)
{
	/* Room for the latch, the postmaster, the listener and the library's own wake-up pipe. */
	WaitEventSet *events = compat_wait_event_set(MAX_SOCKETS + 4);
	MHD_UNSIGNED_LONG_LONG due_ms;
	WaitEvent event;

	AddWaitEventToSet(events, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(events, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
	if (server)
	{
		dismiss_clients();
		add_sockets(events);
		if (MHD_get_timeout(server, &due_ms))
			timeout_ms = Min(timeout_ms, (long) due_ms);
	}
	WaitEventSetWait(events, timeout_ms, &event, 1, PG_WAIT_EXTENSION);
	FreeWaitEventSet(events);
	ResetLatch(MyLatch);
	if (server)
		MHD_run(server);
}

/*
 * Shows in shared memory why the port cannot be opened, or "" if it can. Returns whether that is
 * news.
 */
static bool
publish_error(const char *error)
{
	char stored[SHARED_ERROR_SIZE];
	bool changed;

	strlcpy(stored, error, sizeof(stored));
	shared_lock(LW_EXCLUSIVE);
	changed = strcmp(shared->http_error, stored) != 0;
	strlcpy(shared->http_error, stored, SHARED_ERROR_SIZE);
	shared_unlock();
	return changed;
}

static void
report_failure(const char *reason, const char *hint)
{
	char *message = psprintf("pglsn_kafka could not listen for HTTP on \"%s\" port %d: %s",
							 readable_bytes(settings_http_address, PG_UTF8), settings_http_port,
							 readable_bytes(reason, PG_UTF8));

	if (publish_error(psprintf("%s. %s", message, hint)))
		problem_warn_hint(PROBLEM(HTTP_CANNOT_LISTEN, message), "%s", hint);
}

/* Host names are not looked up, because nothing can interrupt that, not even a shutdown. */
static struct addrinfo *
parse_address(void)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV | AI_PASSIVE,
							 .ai_socktype = SOCK_STREAM};
	const char *host = settings_http_address;
	struct addrinfo *address;

	if (strcmp(host, "*") == 0)
		host = "0.0.0.0";
	else if (pg_strcasecmp(host, "localhost") == 0)
		host = "127.0.0.1";
	if (getaddrinfo(host, psprintf("%d", settings_http_port), &hints, &address) != 0)
		return NULL;
	return address;
}

/* Sets errno if it fails. */
static pgsocket
open_listener(const struct addrinfo *address)
{
	const int on = 1;
	const int off = 0;
	pgsocket listener = socket(address->ai_family, SOCK_STREAM, 0);
	int error;

	if (listener == PGINVALID_SOCKET)
		return listener;
	if (address->ai_family == AF_INET6)
		(void) setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
	if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
		pg_set_noblock(listener) && bind(listener, address->ai_addr, address->ai_addrlen) == 0 &&
		listen(listener, BACKLOG) == 0)
		return listener;
	error = errno;
	close(listener);
	errno = error;
	return PGINVALID_SOCKET;
}

static const char *
hint_for(int error)
{
	if (error == EADDRINUSE)
		return "Stop the program that has the port, or set pglsn_kafka.http_port to a free one.";
	if (error == EACCES)
		return "Set pglsn_kafka.http_port to 1024 or more.";
	return "Set pglsn_kafka.http_address to one of this machine's IP addresses, or to * for all.";
}

static void
try_to_listen(void)
{
	struct addrinfo *address = parse_address();
	pgsocket listener;
	int error;

	if (!address)
	{
		report_failure("not an IP address", hint_for(EADDRNOTAVAIL));
		return;
	}
	listener = open_listener(address);
	error = errno;
	freeaddrinfo(address);
	if (listener == PGINVALID_SOCKET)
		report_failure(strerror(error), hint_for(error));
	else if (!start_server(listener))
		report_failure("libmicrohttpd did not start", "Check the server's memory and open files.");
	else
	{
		publish_error("");
		ereport(LOG, errmsg("pglsn_kafka is listening for HTTP on \"%s\" port %d",
							settings_http_address, settings_http_port));
	}
}

static void
heed_reload(void)
{
	char *old_address = pstrdup(settings_http_address);
	int old_port = settings_http_port;

	if (workers_heed_reload() &&
		(old_port != settings_http_port || strcmp(old_address, settings_http_address) != 0))
		stop_server();
}

void
pglsn_kafka_http_main(Datum argument)
{
	MemoryContext step =
		AllocSetContextCreate(TopMemoryContext, "pglsn_kafka http", ALLOCSET_SMALL_SIZES);

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();

	MemoryContextSwitchTo(step);
	while (!ShutdownRequestPending && settings_http_port != 0)
	{
		if (!server)
			try_to_listen();
		serve_once(STEP_MS);
		CHECK_FOR_INTERRUPTS();
		heed_reload();
		MemoryContextReset(step);
	}
	stop_server();
	publish_error("");
	proc_exit(0);
}
