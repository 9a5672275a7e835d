#include "postgres.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "metrics/http.h"
#include "metrics/http_server.h"
#include "server/readable.h"
#include "server/shared.h"
#include "settings/settings.h"

#define STEP_MS 1000
#define BACKLOG 128

/* Returns whether this is news. */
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
		ereport(WARNING, errcode(ERRCODE_CONFIG_FILE_ERROR), errmsg("%s", message),
				errdetail("Events are still relayed, and the port is tried again every second."),
				errhint("%s", hint));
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
	else if (!http_server_start(listener))
		report_failure("libmicrohttpd did not start", "Check the server's memory and open files.");
	else
	{
		publish_error("");
		ereport(LOG, errmsg("pglsn_kafka is listening for HTTP on \"%s\" port %d",
							settings_http_address, settings_http_port));
	}
}

static void
reload(void)
{
	char *old_address = pstrdup(settings_http_address);
	int old_port = settings_http_port;

	ConfigReloadPending = false;
	ProcessConfigFile(PGC_SIGHUP);
	if (old_port != settings_http_port || strcmp(old_address, settings_http_address) != 0)
		http_server_stop();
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
		if (!http_server_is_running())
			try_to_listen();
		http_server_step(STEP_MS);
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
			reload();
		MemoryContextReset(step);
	}
	http_server_stop();
	publish_error("");
	proc_exit(0);
}
