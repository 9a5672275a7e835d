/*
 * An ordinary connection may lead through a pooler, which lends a server's session to one client
 * after another, for a transaction each. A SET search_path of ours would then stay on a session
 * that the application gets next, and our next query would run without it.
 *
 * So such a connection changes nothing in its session. It sends each query in a pipeline behind a
 * prelude, which makes the settings for that one transaction:
 *
 *   SELECT set_config('search_path', 'pg_catalog', true), ...;  the query;  Sync
 *
 * If the query is BEGIN, the settings hold until the COMMIT. A walsender is never shared, so a
 * replication connection makes them once, after it has seen that a walsender is what it has got.
 */
#include "postgres.h"

#include <signal.h>

#include "lib/ilist.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "replication/syncrep.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "common/clock.h"
#include "server/encoding.h"
#include "server/fixed_settings.h"
#include "server/slot.h"
#include "server/sql.h"
#include "server/value.h"
#include "source/connection.h"
#include "source/login.h"
#include "server/problem.h"

/*
 * The server's wal_sender_timeout is chosen for standbys across a network. A short one would cut
 * off a relay that waits for the disk, and with 0 the walsender looks for a reply after each write.
 */
#define WALSENDER_TIMEOUT "1min"

struct Connection
{
	dlist_node node;
	PGconn *libpq;
	bool is_remote;
	const RemoteEncoding *encoding;
	char plugin[NAMEDATALEN]; /* empty unless it is for replication */
	ConnectionIdle idle;
	ConnectionIdle patient_idle;
	PQnoticeReceiver listener;
	void *listener_argument;
	int pid;
	int64 server_start;
	char *prelude; /* of an ordinary connection */

	bool busy; /* with a command that has yet to answer */
	bool may_be_refused;
	Instant heard_at;
	PGresult *result;
	bool lacks_publication;
};

static dlist_head connections = DLIST_STATIC_INIT(connections);

PGconn *
connection_libpq(Connection *connection)
{
	return connection->libpq;
}

int
connection_pid(const Connection *connection)
{
	return connection->pid;
}

/* A pooler answers the login itself, and so makes up the process id that it gives there. */
bool
connection_is_indirect(const Connection *connection)
{
	return connection->pid != PQbackendPID(connection->libpq);
}

int64
connection_server_start(const Connection *connection)
{
	return connection->server_start;
}

const RemoteEncoding *
connection_encoding(const Connection *connection)
{
	return connection->encoding;
}

void
connection_be_patient(Connection *connection, ConnectionIdle idle)
{
	connection->patient_idle = idle;
}

static bool
is_own_server(Connection *connection)
{
	PGPROC *process =
		connection->is_remote ? NULL : BackendPidGetProc(PQbackendPID(connection->libpq));

	return process && process->databaseId == MyDatabaseId;
}

void
connection_close(Connection *connection)
{
	/* A walsender that waits to make a slot does not notice that its client has gone. */
	if (connection->busy && PQstatus(connection->libpq) == CONNECTION_OK &&
		is_own_server(connection))
		kill(PQbackendPID(connection->libpq), SIGTERM);
	PQclear(connection->result);
	PQfinish(connection->libpq);
	dlist_delete(&connection->node);
	if (connection->prelude)
		pfree(connection->prelude);
	pfree(connection);
}

void
connection_close_all(void)
{
	while (!dlist_is_empty(&connections))
		connection_close(dlist_head_element(Connection, node, &connections));
}

static void
close_at_exit(int code, Datum arg)
{
	connection_close_all();
}

static const char *
hint_for(Connection *connection, int code, const char *message)
{
	const char *plugin = connection->plugin;
	const char *role = quote_identifier(PQuser(connection->libpq));

	if (code == ERRCODE_INSUFFICIENT_PRIVILEGE && !plugin[0] && connection->patient_idle)
		return psprintf("There, grant role %s USAGE on the schema and SELECT on the table.", role);
	if (!plugin[0] || !strstr(message, plugin))
		return code != ERRCODE_CONFIGURATION_LIMIT_EXCEEDED ? NULL
			   : connection->is_remote ? "Drop an unused slot there, or raise its "
										 "max_replication_slots."
									   : SLOT_SHORTAGE_HINT;
	if (code == ERRCODE_UNDEFINED_FILE && connection->is_remote)
		return "Install it there, or set pglsn_kafka.decoder = pgoutput, which every server has.";
	if (code == ERRCODE_UNDEFINED_FILE)
		return psprintf("Install wal2json (postgresql-%s-wal2json on Debian and Ubuntu), or set "
						"pglsn_kafka.decoder = native, which needs nothing more.",
						PG_MAJORVERSION);
	if (code == ERRCODE_INSUFFICIENT_PRIVILEGE && connection->is_remote)
		return psprintf("As a superuser there, run: ALTER ROLE %s SET " SLOT_PLUGIN_SETTING
						" = %s;",
						role, quote_identifier(plugin));
	if (code == ERRCODE_INSUFFICIENT_PRIVILEGE && slot_plugins_with(plugin))
		return psprintf("As a superuser, run: ALTER ROLE %s SET " SLOT_PLUGIN_SETTING " = %s;",
						role, slot_plugins_with(plugin));
	return NULL;
}

/* The SQLSTATE of an error that the server sent, or 0. */
static int
code_of(const PGresult *result)
{
	const char *state = result ? PQresultErrorField(result, PG_DIAG_SQLSTATE) : NULL;

	return state && strlen(state) == 5
			   ? MAKE_SQLSTATE(state[0], state[1], state[2], state[3], state[4])
			   : 0;
}

void
connection_fail(Connection *connection, PGresult *result)
{
	int code = code_of(result);
	const char *detail, *hint;
	char *message;

	connection->busy = false;
	if (!code)
	{
		PQclear(result);
		message = login_error(connection->libpq);
		PROBLEM_RAISE(CONNECTION_LOST,
					  connection->is_remote ? "connection to the remote server"
											: "replication connection",
					  message[0] ? message : "it is shutting down");
	}
	message = encoding_from_remote(connection->encoding,
								   PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
	if ((detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL)))
		detail = encoding_from_remote(connection->encoding, detail);
	if (!(hint = hint_for(connection, code, message)) &&
		(hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT)))
		hint = encoding_from_remote(connection->encoding, hint);
	PQclear(result);
	if (code == ERRCODE_UNDEFINED_OBJECT && connection->plugin[0] && strstr(message, "publication"))
		PROBLEM_RAISE(PUBLICATION_UNKNOWN_TO_PLUGIN, message);
	problem_raise(problem_passing_on(connection->is_remote ? PROBLEM(REMOTE_ERROR, message)
														   : PROBLEM(WALSENDER_ERROR, message),
									 code, detail, hint));
}

static bool
send_query(Connection *connection, const char *query, const char *const *arguments, int count)
{
	PGconn *libpq = connection->libpq;

	if (connection->plugin[0])
		return PQsendQuery(libpq, query);
	if (!connection->prelude || PQtransactionStatus(libpq) != PQTRANS_IDLE)
		return PQsendQueryParams(libpq, query, count, NULL, arguments, NULL, NULL, 0);
	return PQenterPipelineMode(libpq) &&
		   PQsendQueryParams(libpq, connection->prelude, 0, NULL, NULL, NULL, NULL, 0) &&
		   PQsendQueryParams(libpq, query, count, NULL, arguments, NULL, NULL, 0) &&
		   PQpipelineSync(libpq);
}

void
connection_send_array(Connection *connection, const char *const *query_and_arguments, int count)
{
	const char *query = encoding_to_remote(connection->encoding, query_and_arguments[0]);
	const char **arguments = palloc(sizeof(char *) * count);

	for (int i = 0; i < count; i++)
		arguments[i] = encoding_to_remote(connection->encoding, query_and_arguments[i + 1]);
	Assert(!connection->busy && (count == 0 || !connection->plugin[0]));
	PQclear(connection->result);
	connection->result = NULL;
	if (!send_query(connection, query, arguments, count))
		connection_fail(connection, NULL);
	pfree(arguments);
	connection->busy = true;
	connection->may_be_refused = false;
	connection->heard_at = clock_now();
}

static bool
is_success(const PGresult *result)
{
	ExecStatusType status = PQresultStatus(result);

	return status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK || status == PGRES_COPY_BOTH;
}

/* Whether it is about the query, or the query's own time limit, and not the state of the server. */
static bool
is_refusal(const Connection *connection, const PGresult *result)
{
	int code = code_of(result);

	return code && PQstatus(connection->libpq) == CONNECTION_OK &&
		   ERRCODE_TO_CATEGORY(code) != ERRCODE_INSUFFICIENT_RESOURCES &&
		   (ERRCODE_TO_CATEGORY(code) != ERRCODE_OPERATOR_INTERVENTION ||
			code == ERRCODE_QUERY_CANCELED);
}

/* Keeps the first error, or else the last result. False if the connection has broken. */
static bool
take_results(Connection *connection)
{
	PGconn *libpq = connection->libpq;
	int nulls_in_a_row = 0;

	while (connection->busy && !PQisBusy(libpq))
	{
		PGresult *result = PQgetResult(libpq);

		nulls_in_a_row = result ? 0 : nulls_in_a_row + 1;
		if (!result)
		{
			/* In a pipeline this ends one query. A second means that libpq has given up the rest.
			 */
			if (PQpipelineStatus(libpq) == PQ_PIPELINE_OFF)
				connection->busy = false;
			else if (nulls_in_a_row > 1)
				return false;
		}
		else if (PQresultStatus(result) == PGRES_PIPELINE_SYNC)
		{
			PQclear(result);
			if (!PQexitPipelineMode(libpq))
				return false;
			connection->busy = false;
		}
		else if (!connection->result || is_success(connection->result))
		{
			PQclear(connection->result);
			connection->result = result;
			connection->busy = PQresultStatus(result) != PGRES_COPY_BOTH;
		}
		else
			PQclear(result);
	}
	return true;
}

/* An error is raised only at the end of its answer, so that the connection can be used again. */
bool
connection_is_answered(Connection *connection)
{
	PGconn *libpq = connection->libpq;
	bool is_alive = !connection->busy || (PQflush(libpq) >= 0 && PQconsumeInput(libpq));
	PGresult *result;

	is_alive &= take_results(connection);
	result = connection->result;
	if (connection->busy ? !is_alive
						 : result && !is_success(result) &&
							   !(connection->may_be_refused && is_refusal(connection, result)))
	{
		connection->result = NULL;
		connection_fail(connection, result);
	}
	if (connection->busy && connection->is_remote && !connection->patient_idle &&
		clock_now() - connection->heard_at > SECONDS(CONNECTION_SILENCE_SECONDS))
		PROBLEM_RAISE(REMOTE_SILENT, CONNECTION_SILENCE_SECONDS);
	return !connection->busy;
}

const PGresult *
connection_result(Connection *connection)
{
	while (!connection_is_answered(connection))
		if (login_await(connection->libpq,
						PQflush(connection->libpq) == 1 ? WL_SOCKET_WRITEABLE : WL_SOCKET_READABLE,
						connection->patient_idle ? connection->patient_idle : connection->idle))
			connection->heard_at = clock_now();
	return connection->result;
}

/* The SQLSTATE with which the server refuses the query, or 0. */
static int
refusal_of(Connection *connection, const char *query)
{
	connection_send(connection, query);
	connection->may_be_refused = true;
	return code_of(connection_result(connection));
}

bool
connection_try(Connection *connection, const char *query)
{
	return refusal_of(connection, query) == 0;
}

const PGresult *
connection_next_row(Connection *connection)
{
	PGconn *libpq = connection->libpq;

	Assert(connection->busy && connection->patient_idle &&
		   PQpipelineStatus(libpq) == PQ_PIPELINE_OFF);
	if (!connection->result)
		PQsetSingleRowMode(libpq);
	while (PQisBusy(libpq))
	{
		login_await(libpq, PQflush(libpq) == 1 ? WL_SOCKET_WRITEABLE : WL_SOCKET_READABLE,
					connection->patient_idle);
		if (!PQconsumeInput(libpq))
			connection_fail(connection, NULL);
	}
	PQclear(connection->result);
	connection->result = PQgetResult(libpq);
	if (PQresultStatus(connection->result) == PGRES_SINGLE_TUPLE)
		return connection->result;
	connection_result(connection);
	return NULL;
}

List *
connection_rows(Connection *connection)
{
	const PGresult *result = connection_result(connection);
	List *rows = NIL;

	for (int i = 0; i < PQntuples(result); i++)
	{
		char **row = palloc(sizeof(char *) * PQnfields(result));

		for (int column = 0; column < PQnfields(result); column++)
			row[column] =
				PQgetisnull(result, i, column)
					? NULL
					: encoding_from_remote(connection->encoding, PQgetvalue(result, i, column));
		rows = lappend(rows, row);
	}
	return rows;
}

/*
 * SQL that makes a setting, unless this version of the server lacks it. It has no operator, since
 * the database's owner chooses the path by which one would be found.
 */
static char *
setting_call(const char *name, const char *expression, bool is_local)
{
	return psprintf("CASE WHEN pg_catalog.current_setting('%s', true) IS NOT NULL "
					"THEN pg_catalog.set_config('%s', %s, %s) END",
					name, name, expression, BOOL_TEXT(is_local));
}

static List *
one_setting(const Connection *connection, const char *name, const char *value)
{
	return list_make1(setting_call(name, quote_literal_cstr(value), !connection->plugin[0]));
}

static List *
setting_calls(const Connection *connection, const char *const (*settings)[2])
{
	List *calls = NIL;

	for (; (*settings)[0]; settings++)
		calls = list_concat(calls, one_setting(connection, (*settings)[0], (*settings)[1]));
	return calls;
}

static char *
select_all(const char *query_so_far, const List *calls)
{
	StringInfoData query;
	ListCell *cell;

	initStringInfo(&query);
	appendStringInfoString(&query, query_so_far ? query_so_far : "SELECT 1");
	foreach(cell, calls)
		appendStringInfo(&query, ", %s", (char *) lfirst(cell));
	return query.data;
}

static void
add_to_prelude(Connection *connection, const List *calls)
{
	char *old = connection->prelude;

	if (connection->plugin[0])
		return;
	connection->prelude = MemoryContextStrdup(TopMemoryContext, select_all(old, calls));
	if (old)
		pfree(old);
}

static void
require_settings(Connection *connection, const List *calls)
{
	connection_query(connection, select_all(NULL, calls));
	add_to_prelude(connection, calls);
}

/* Makes those of the settings that the server accepts. */
static void
offer_settings(Connection *connection, const List *calls)
{
	ListCell *cell;

	if (connection_try(connection, select_all(NULL, calls)))
		add_to_prelude(connection, calls);
	else if (list_length(calls) > 1)
		foreach(cell, calls)
			offer_settings(connection, list_make1(lfirst(cell)));
}

void
connection_offer_setting(Connection *connection, const char *name, const char *value)
{
	offer_settings(connection, one_setting(connection, name, value));
}

static bool
has_parameter(const Connection *connection, const char *name, const char *value)
{
	const char *present = PQparameterStatus(connection->libpq, name);

	return present && strcmp(present, value) == 0;
}

/*
 * Goes back from the C locale to the server's own, where money has another number of decimals:
 * server/fixed_settings.h says why. The remote query fails where the database's encoding lacks the
 * currency's symbol. No session there can print a money in that locale, so C stays.
 */
static void
configure_money(Connection *connection)
{
	if (!connection->is_remote)
		require_settings(connection,
						 one_setting(connection, "lc_monetary", fixed_settings_money_locale()));
	else if (connection_try(connection,
							"SELECT current_setting('lc_monetary') "
							"WHERE CASE WHEN set_config('lc_monetary', NULL, true) <> 'C' "
							"THEN scale(0::money::numeric) <> 2 END") &&
			 PQntuples(connection->result) > 0)
		require_settings(connection, one_setting(connection, "lc_monetary",
												 PQgetvalue(connection->result, 0, 0)));
}

/* Without one of these, rows or values could be wrong or missing. */
static void
make_required_settings(Connection *connection)
{
	static const char *const if_remote[][2] = {{"client_min_messages", "warning"},
											   {"row_security", "off"},
											   {"standard_conforming_strings", "on"},
											   {NULL, NULL}};
	List *calls = setting_calls(connection, value_settings);

	if (connection->is_remote)
		calls = list_concat(calls, setting_calls(connection, if_remote));
	require_settings(connection, calls);
	configure_money(connection);
}

static bool
has_own_session(const Connection *connection)
{
	return connection->plugin[0] || !connection_is_indirect(connection);
}

/* Not at the login: PgBouncer would leave the name on the session for each client that has none. */
static void
name_application(Connection *connection)
{
	require_settings(
		connection, list_make1(setting_call("application_name", "'" CONNECTION_APPLICATION_NAME "'",
											!has_own_session(connection))));
}

static void
make_optional_settings(Connection *connection)
{
	static const char *const always[][2] = {{"statement_timeout", "0"},
											{"lock_timeout", "0"},
											{"transaction_timeout", "0"},
											{"wal_sender_timeout", WALSENDER_TIMEOUT},
											{NULL, NULL}};
	static const char *const if_remote[][2] = {
		{"idle_in_transaction_session_timeout", "0"},
		{"synchronous_commit", "local"}, /* no commit of ours waits for a standby */
		{"jit", "off"},
		{NULL, NULL}};

	/*
	 * The relay reports each error itself, and its command holds the message prefix. Once it prints
	 * deletes, wal2json warns of each one from a table that has no key.
	 */
	static const char *const if_own_superuser[][2] = {{"log_min_error_statement", "panic"},
													  {"log_replication_commands", "off"},
													  {"log_min_messages", "error"},
													  {NULL, NULL}};
	bool is_superuser = has_parameter(connection, "is_superuser", "on");
	List *calls = setting_calls(connection, always);

	if (connection->is_remote)
		calls = list_concat(calls, setting_calls(connection, if_remote));
	else if (is_superuser)
		calls = list_concat(calls, setting_calls(connection, if_own_superuser));

	/* This one acts between transactions. */
	if (has_own_session(connection))
		calls = lappend(calls, setting_call("idle_session_timeout", "'0'", false));
	if (is_superuser && connection->plugin[0])
		calls = lappend(
			calls,
			setting_call(SLOT_PLUGIN_SETTING,
						 psprintf("pg_catalog.concat_ws(', ', nullif(pg_catalog.current_setting("
								  "'" SLOT_PLUGIN_SETTING "', true), ''), %s)",
								  quote_literal_cstr(connection->plugin)),
						 false));
	offer_settings(connection, calls);
}

static void
configure(Connection *connection)
{
	char **row;

	if (connection->is_remote && connection->plugin[0] &&
		refusal_of(connection, "IDENTIFY_SYSTEM") == ERRCODE_SYNTAX_ERROR)
		login_refuse_pooler("pglsn_kafka.remote",
							"it took a replication connection for an ordinary one");
	make_required_settings(connection);
	row = linitial(connection_query(connection, "SELECT pg_backend_pid(), (extract(epoch FROM "
												"pg_postmaster_start_time()) * 1000000)::bigint"));
	connection->pid = atoi(row[0]);
	connection->server_start = atoll(row[1]);
	make_optional_settings(connection);
}

/* The relay reports the rest of what matters of the walsender itself. */
static void
take_notice(void *argument, const PGresult *notice)
{
	Connection *connection = argument;
	const char *function = PQresultErrorField(notice, PG_DIAG_SOURCE_FUNCTION);

	if (function && strcmp(function, "LoadPublications") == 0)
		connection->lacks_publication = true;
	if (connection->listener)
		connection->listener(connection->listener_argument, notice);
}

void
connection_listen(Connection *connection, PQnoticeReceiver listener, void *argument)
{
	connection->listener = listener;
	connection->listener_argument = argument;
}

/* Before PostgreSQL 18 this is an error of the walsender's. */
void
connection_heed_warnings(const Connection *connection)
{
	if (unlikely(connection->lacks_publication))
		PROBLEM_RAISE(PUBLICATION_TOO_YOUNG);
}

static Connection *
open_to(const Login *login, const char *plugin)
{
	static bool closes_at_exit;
	Connection *connection = MemoryContextAllocZero(TopMemoryContext, sizeof(Connection));

	if (!closes_at_exit)
		on_shmem_exit(close_at_exit, 0);
	closes_at_exit = true;
	connection->idle = login->idle;
	connection->is_remote = login->is_remote;
	strlcpy(connection->plugin, plugin ? plugin : "", sizeof(connection->plugin));
	dlist_push_head(&connections, &connection->node);
	PG_TRY();
	{
		login_run(login, &connection->libpq);
		PQsetNoticeReceiver(connection->libpq, take_notice, connection);
		if (!login->is_remote && !is_own_server(connection))
			PROBLEM_RAISE(CONNINFO_ELSEWHERE);
		if (login->is_remote)
			connection->encoding =
				encoding_of_remote(PQparameterStatus(connection->libpq, "server_encoding"));
		configure(connection);
		if (login->is_remote && !login_option(login->conninfo, "application_name"))
			name_application(connection);
	}
	PG_CATCH();
	{
		connection_close(connection);
		PG_RE_THROW();
	}
	PG_END_TRY();
	return connection;
}

Connection *
connection_open(const char *conninfo, const char *plugin, ConnectionIdle idle)
{
	return open_to(
		&(Login){conninfo, false, true, CONNECTION_APPLICATION_NAME, GetDatabaseEncoding(), idle},
		plugin);
}

Connection *
connection_open_remote(const char *conninfo, const char *plugin, ConnectionIdle idle)
{
	/* For such a client the server converts nothing; see RemoteEncoding. */
	return open_to(&(Login){conninfo, true, plugin != NULL, NULL, PG_SQL_ASCII, idle}, plugin);
}

bool
connection_would_be_synchronous(const char *conninfo)
{
	const char *own_name;
	const char *name;
	bool listed = false;

	if (!SyncRepConfig || !SyncRepStandbyNames || !SyncRepStandbyNames[0])
		return false;
	if (!(own_name = login_option(conninfo, "application_name")))
		own_name = CONNECTION_APPLICATION_NAME;
	name = SyncRepConfig->member_names;
	for (int i = 0; i < SyncRepConfig->nmembers; i++, name += strlen(name) + 1)
		listed |= strcmp(name, "*") == 0 || pg_strcasecmp(name, own_name) == 0;
	return listed;
}
