/*
 * Sends one query at a time and takes its answer, over libpq's calls that do not block. An error is
 * raised only once the whole answer has come, so that the connection can be used again.
 *
 * connection_setup.c logs in, and says why a query may go out behind a prelude.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "server/encoding.h"
#include "server/problem.h"
#include "server/slot.h"
#include "source/connection.h"
#include "source/login.h"

static dlist_head connections = DLIST_STATIC_INIT(connections);

void
connection_be_patient(Connection *connection, ConnectionIdle idle)
{
	connection->patient_idle = idle;
}

bool
connection_is_to_host(const Connection *connection)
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
		connection_is_to_host(connection))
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
			/* In a pipeline a null ends one query, and a second says that libpq has given up. */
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

int
connection_refusal_of(Connection *connection, const char *query)
{
	connection_send(connection, query);
	connection->may_be_refused = true;
	return code_of(connection_result(connection));
}

bool
connection_try(Connection *connection, const char *query)
{
	return connection_refusal_of(connection, query) == 0;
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

/* Notices are not logged: the relay reports for itself whatever else matters of the walsender. */
void
connection_take_notice(void *argument, const PGresult *notice)
{
	Connection *connection = argument;
	const char *function = PQresultErrorField(notice, PG_DIAG_SOURCE_FUNCTION);

	if (function && strcmp(function, "LoadPublications") == 0)
		connection->lacks_publication = true;
	if (connection->listener)
		connection->listener(connection->listener_argument, notice);
}

/* Before PostgreSQL 18 this is an error of the walsender's. */
void
connection_heed_warnings(const Connection *connection)
{
	if (unlikely(connection->lacks_publication))
		PROBLEM_RAISE(PUBLICATION_TOO_YOUNG);
}

Connection *
connection_create(bool is_remote, const char *plugin, ConnectionIdle idle)
{
	static bool closes_at_exit;
	Connection *connection = MemoryContextAllocZero(TopMemoryContext, sizeof(Connection));

	if (!closes_at_exit)
		on_shmem_exit(close_at_exit, 0);
	closes_at_exit = true;
	connection->idle = idle;
	connection->is_remote = is_remote;
	strlcpy(connection->plugin, plugin ? plugin : "", sizeof(connection->plugin));
	dlist_push_head(&connections, &connection->node);
	return connection;
}
