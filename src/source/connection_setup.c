/*
 * A role's or a database's own settings could change how values print, hide rows, or end a long
 * read. So each connection overrides those before it is used.
 *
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

#include "mb/pg_wchar.h"
#include "replication/syncrep.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "server/encoding.h"
#include "server/fixed_settings.h"
#include "server/problem.h"
#include "server/slot.h"
#include "server/sql.h"
#include "server/value.h"
#include "source/connection_setup.h"
#include "source/login.h"

/*
 * The server's wal_sender_timeout is chosen for standbys across a network. A short one would cut
 * off a relay that waits for the disk, and with 0 the walsender looks for a reply after each write.
 */
#define WALSENDER_TIMEOUT "1min"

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

	initStringInfo(&query);
	appendStringInfoString(&query, query_so_far ? query_so_far : "SELECT 1");
	foreach_ptr(const char, call, calls)
		appendStringInfo(&query, ", %s", call);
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
	if (connection_try(connection, select_all(NULL, calls)))
		add_to_prelude(connection, calls);
	else if (list_length(calls) > 1)
		foreach_ptr(char, call, calls)
			offer_settings(connection, list_make1(call));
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
	return connection->plugin[0] || !connection->is_indirect;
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

	/* This setting acts between transactions, so it must be the session's, and not a pooler's. */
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
		connection_refusal_of(connection, "IDENTIFY_SYSTEM") == ERRCODE_SYNTAX_ERROR)
		PROBLEM_RAISE(POOLER, "pglsn_kafka.remote",
					  "it took a replication connection for an ordinary one");
	make_required_settings(connection);
	row = linitial(connection_query(connection, "SELECT pg_backend_pid(), (extract(epoch FROM "
												"pg_postmaster_start_time()) * 1000000)::bigint"));
	connection->pid = atoi(row[0]);

	/* A pooler answers the login itself, and so makes up the process id that it gives there. */
	connection->is_indirect = connection->pid != PQbackendPID(connection->libpq);
	connection->server_start = atoll(row[1]);
	make_optional_settings(connection);
}

static Connection *
open_to(const Login *login, const char *plugin)
{
	Connection *connection = connection_create(login->is_remote, plugin, login->idle);

	PG_TRY();
	{
		login_run(login, &connection->libpq);
		PQsetNoticeReceiver(connection->libpq, connection_take_notice, connection);
		if (!login->is_remote && !connection_is_to_host(connection))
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
