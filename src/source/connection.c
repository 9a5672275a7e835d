#include "postgres.h"

#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "commands/dbcommands.h"
#include "lib/ilist.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/postmaster.h"
#include "replication/syncrep.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/varlena.h"

#include "common/clock.h"
#include "server/slot.h"
#include "server/value.h"
#include "source/connection.h"

#define CONNECT_TIMEOUT_MS 30000

/*
 * The server's wal_sender_timeout is chosen for standbys across a network. A short one would cut
 * off a relay that waits for the disk, and with 0 the walsender looks for a reply after each write.
 */
#define WALSENDER_TIMEOUT "1min"

struct Connection
{
	dlist_node node;
	PGconn *libpq;
	ConnectionIdle idle;
	char plugin[NAMEDATALEN];
	bool busy; /* with a command that has yet to answer */
};

static dlist_head connections = DLIST_STATIC_INIT(connections);

PGconn *
connection_libpq(Connection *connection)
{
	return connection->libpq;
}

void
connection_set_idle(Connection *connection, ConnectionIdle idle)
{
	connection->idle = idle;
}

static bool
is_own_server(Connection *connection)
{
	PGPROC *process = BackendPidGetProc(PQbackendPID(connection->libpq));

	return process && process->databaseId == MyDatabaseId;
}

void
connection_close(Connection *connection)
{
	/* A walsender that waits to make a slot does not notice that its client has gone. */
	if (connection->busy && PQstatus(connection->libpq) == CONNECTION_OK &&
		is_own_server(connection))
		kill(PQbackendPID(connection->libpq), SIGTERM);
	PQfinish(connection->libpq);
	dlist_delete(&connection->node);
	pfree(connection);
}

static void
close_all(int code, Datum arg)
{
	while (!dlist_is_empty(&connections))
		connection_close(dlist_head_element(Connection, node, &connections));
}

/* True if the socket became ready. */
static bool
await(Connection *connection, int event)
{
	int events = WaitLatchOrSocket(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH | event,
								   PQsocket(connection->libpq), 100, PG_WAIT_EXTENSION);

	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	connection->idle();
	return (events & event) != 0;
}

static char *
first_line(const char *text)
{
	return pnstrdup(text, strcspn(text, "\n"));
}

static const char *
hint_for(Connection *connection, int code, const char *message)
{
	const char *plugin = connection->plugin;

	if (!strstr(message, plugin))
		return code == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED ? SLOT_SHORTAGE_HINT : NULL;
	if (code == ERRCODE_UNDEFINED_FILE)
		return psprintf("Install wal2json (postgresql-%s-wal2json on Debian and Ubuntu), or set "
						"pglsn_kafka.decoder = native, which needs nothing more.",
						PG_MAJORVERSION);
	if (code == ERRCODE_INSUFFICIENT_PRIVILEGE && slot_plugins_with(plugin))
		return psprintf("As a superuser, run: ALTER ROLE %s SET " SLOT_PLUGIN_SETTING " = %s;",
						quote_identifier(PQuser(connection->libpq)), slot_plugins_with(plugin));
	return NULL;
}

void
connection_fail(Connection *connection, PGresult *result)
{
	const char *state = result ? PQresultErrorField(result, PG_DIAG_SQLSTATE) : NULL;
	const char *detail, *hint;
	char *message;
	int code;

	connection->busy = false;
	if (!state || strlen(state) != 5)
	{
		PQclear(result);
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("lost the replication connection: %s",
					   first_line(PQerrorMessage(connection->libpq))));
	}
	code = MAKE_SQLSTATE(state[0], state[1], state[2], state[3], state[4]);
	message = pstrdup(PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
	if ((detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL)))
		detail = pstrdup(detail);
	if (!(hint = hint_for(connection, code, message)) &&
		(hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT)))
		hint = pstrdup(hint);
	PQclear(result);
	ereport(ERROR, errcode(code), errmsg("the walsender reports: %s", message),
			detail ? errdetail_internal("%s", detail) : 0, hint ? errhint("%s", hint) : 0);
}

void
connection_run(Connection *connection, const char *command)
{
	PGconn *libpq = connection->libpq;
	int unsent;

	if (!PQsendQuery(libpq, command))
		connection_fail(connection, NULL);
	connection->busy = true;
	while ((unsent = PQflush(libpq)) == 1)
		await(connection, WL_SOCKET_WRITEABLE);
	if (unsent < 0)
		connection_fail(connection, NULL);
	while (connection->busy)
	{
		PGresult *result;
		ExecStatusType status;

		while (PQisBusy(libpq))
			if (await(connection, WL_SOCKET_READABLE) && !PQconsumeInput(libpq))
				connection_fail(connection, NULL);
		result = PQgetResult(libpq);
		status = result ? PQresultStatus(result) : PGRES_COMMAND_OK;
		if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK && status != PGRES_COPY_BOTH)
			connection_fail(connection, result);
		connection->busy = result && status != PGRES_COPY_BOTH;
		PQclear(result);
	}
}

static const char *
own_host(void)
{
	List *names;

	if (SplitDirectoriesString(pstrdup(Unix_socket_directories), ',', &names) && names)
		return linitial(names);
	if (SplitGUCList(pstrdup(ListenAddresses), ',', &names) && names &&
		strcmp(linitial(names), "*") != 0)
		return linitial(names);
	return "localhost";
}

static PGconn *
start_connecting(const char *conninfo)
{
	MemoryContext caller = CurrentMemoryContext;
	bool own_transaction = !IsTransactionState();
	const char *user, *database;

	if (own_transaction)
		StartTransactionCommand();
	MemoryContextSwitchTo(caller);
	user = GetUserNameFromId(BOOTSTRAP_SUPERUSERID, false);
	database = get_database_name(MyDatabaseId);
	if (own_transaction)
		CommitTransactionCommand();
	MemoryContextSwitchTo(caller);

	{
		/* libpq expands the first dbname, and later keywords override earlier ones. */
		const char *const keywords[] = {"host",	  "port",	"user",		   "application_name",
										"dbname", "dbname", "replication", "client_encoding",
										NULL};
		const char *const values[] = {own_host(),
									  psprintf("%d", PostPortNumber),
									  user,
									  CONNECTION_APPLICATION_NAME,
									  conninfo[0] ? conninfo : "dbname=''",
									  database,
									  "database",
									  GetDatabaseEncodingName(),
									  NULL};

		return PQconnectStartParams(keywords, values, true);
	}
}

static char *
option_of(PQconninfoOption *options, const char *keyword)
{
	char *value = NULL;

	for (const PQconninfoOption *option = options; option && option->keyword; option++)
		if (strcmp(option->keyword, keyword) == 0 && option->val)
			value = pstrdup(option->val);
	PQconninfoFree(options);
	return value;
}

/* Why libpq took no password from the file, which it tells only the standard error; or NULL. */
static const char *
passfile_hint(PGconn *libpq, const char *conninfo)
{
	const char *path = option_of(PQconninfo(libpq), "passfile");
	struct stat status;

	if (!path || !PQconnectionNeedsPassword(libpq))
		return NULL;
	if (stat(path, &status) != 0 || access(path, R_OK) != 0)
	{
		const char *reason = strerror(errno);

		return option_of(PQconninfoParse(conninfo, NULL), "passfile")
				   ? psprintf("The passfile \"%s\" of pglsn_kafka.conninfo cannot be read: %s.",
							  path, reason)
				   : NULL;
	}
	if (status.st_mode & (S_IRWXG | S_IRWXO))
		return psprintf(
			"The passfile \"%s\" has mode %04o, and is ignored unless only its owner may "
			"read it. Run chmod 0600 on it.",
			path, (unsigned) status.st_mode & 07777);
	return psprintf("The passfile \"%s\" has no line for this login. Add *:*:*:%s:<password>, or "
					"name another user in pglsn_kafka.conninfo.",
					path, PQuser(libpq));
}

/* libpq shows the SQLSTATE of a refused login only inside its verbose message. */
static NORETURN void
refused(PGconn *libpq, const char *conninfo)
{
	const char *hint = passfile_hint(libpq, conninfo);
	const char *message = first_line(PQerrorMessage(libpq));

	if (PQconnectionNeedsPassword(libpq) || strstr(message, " 28000: ") ||
		strstr(message, " 28P01: ") || strstr(message, " 42501: "))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
			errmsg("authentication of the replication connection was refused: %s", message),
			hint ? errhint("%s", hint)
				 : errhint(
					   "Name a role with REPLICATION, and a passfile, in pglsn_kafka.conninfo. In "
					   "pg_hba.conf its line must name the database, not \"replication\"."));
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("could not open the replication connection: %s", message),
			errhint("Check pglsn_kafka.conninfo and max_wal_senders."));
}

static void
log_in(Connection *connection, const char *conninfo)
{
	Instant deadline = clock_after(clock_now(), CONNECT_TIMEOUT_MS);
	PostgresPollingStatusType status = PGRES_POLLING_WRITING;
	PGconn *libpq = connection->libpq;

	PQsetErrorVerbosity(libpq, PQERRORS_VERBOSE);
	while (status != PGRES_POLLING_OK)
	{
		if (status == PGRES_POLLING_FAILED || PQstatus(libpq) == CONNECTION_BAD)
			refused(libpq, conninfo);
		if (await(connection,
				  status == PGRES_POLLING_READING ? WL_SOCKET_READABLE : WL_SOCKET_WRITEABLE))
			status = PQconnectPoll(libpq);
		else if (clock_now() > deadline)
			ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("the replication connection was not answered in time"),
					errhint("Check pglsn_kafka.conninfo."));
	}
	PQsetErrorVerbosity(libpq, PQERRORS_TERSE);
	PQsetnonblocking(libpq, 1);
	if (!is_own_server(connection))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("pglsn_kafka.conninfo leads to another server"),
				errhint("Leave out its host and port; the relay reads the server it runs in."));
}

static void
append_setting(StringInfo query, const char *name, const char *value)
{
	appendStringInfo(query, ", pg_catalog.set_config('%s', %s, false)", name,
					 quote_literal_cstr(value));
}

static void
configure(Connection *connection)
{
	static const char *const timeouts[] = {"statement_timeout", "lock_timeout",
										   "idle_session_timeout", "transaction_timeout"};
	const char *superuser = PQparameterStatus(connection->libpq, "is_superuser");
	StringInfoData query;

	initStringInfo(&query);
	appendStringInfoString(&query, "SELECT 1");
	for (int i = 0; value_settings[i][0]; i++)
		append_setting(&query, value_settings[i][0], value_settings[i][1]);
	for (size_t i = 0; i < lengthof(timeouts); i++)
		if (GetConfigOption(timeouts[i], true, false))
			append_setting(&query, timeouts[i], "0");
	append_setting(&query, "wal_sender_timeout", WALSENDER_TIMEOUT);
	if (superuser && strcmp(superuser, "on") == 0)
	{
		if (slot_plugins_with(connection->plugin))
			append_setting(&query, SLOT_PLUGIN_SETTING, slot_plugins_with(connection->plugin));

		/* The relay reports each error itself, and its command holds the message prefix. */
		append_setting(&query, "log_min_error_statement", "panic");
		append_setting(&query, "log_replication_commands", "off");

		/* Once it prints deletes, wal2json warns of each one from a table that has no key. */
		append_setting(&query, "log_min_messages", "error");
	}
	connection_run(connection, query.data);
}

static void
ignore_notice(void *arg, const char *message)
{
	/* The relay reports what matters of the walsender itself. */
}

Connection *
connection_open(const char *conninfo, const char *plugin, ConnectionIdle idle)
{
	static bool closes_at_exit;
	Connection *connection = MemoryContextAllocZero(TopMemoryContext, sizeof(Connection));

	if (!closes_at_exit)
		on_shmem_exit(close_all, 0);
	closes_at_exit = true;
	connection->idle = idle;
	strlcpy(connection->plugin, plugin, sizeof(connection->plugin));
	dlist_push_head(&connections, &connection->node);
	PG_TRY();
	{
		if (!(connection->libpq = start_connecting(conninfo)))
			ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
		PQsetNoticeProcessor(connection->libpq, ignore_notice, NULL);
		log_in(connection, conninfo);
		configure(connection);
	}
	PG_CATCH();
	{
		connection_close(connection);
		PG_RE_THROW();
	}
	PG_END_TRY();
	return connection;
}

bool
connection_would_be_synchronous(const char *conninfo)
{
	const char *own_name;
	const char *name;
	bool listed = false;

	if (!SyncRepConfig || !SyncRepStandbyNames || !SyncRepStandbyNames[0])
		return false;
	if (!(own_name = option_of(PQconninfoParse(conninfo, NULL), "application_name")))
		own_name = CONNECTION_APPLICATION_NAME;
	name = SyncRepConfig->member_names;
	for (int i = 0; i < SyncRepConfig->nmembers; i++, name += strlen(name) + 1)
		listed |= strcmp(name, "*") == 0 || pg_strcasecmp(name, own_name) == 0;
	return listed;
}
