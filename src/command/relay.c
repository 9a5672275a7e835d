/*
 * The command drives its private server with plain SQL, as a person would: ALTER SYSTEM for each
 * variable, CREATE EXTENSION, and then pglsn_kafka.stats until the relay streams.
 *
 * The server starts with pglsn_kafka.databases empty, and that is set last. So no relay reads the
 * slot, and passes over rows, with only some of the settings in place.
 */
#include <string.h>

#include "libpq-fe.h"

#include "command/folder.h"
#include "command/relay.h"
#include "command/say.h"
#include "command/server.h"
#include "common/problem_codes.h"

#define PREFIX "pglsn_kafka."
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz_"
#define QUICK_POLLS 100
#define QUICK_POLL_MS 20
#define SLOW_POLL_MS 500

typedef struct Session
{
	const Variables *variables;
	PGconn *connection;
} Session;

static void
ignore_notice(void *argument, const char *message)
{
}

static PGconn *
connect_to(const char *folder)
{
	const char *const keywords[] = {"host", "port", "user", "dbname", NULL};
	const char *const values[] = {folder_socket_host(folder), SERVER_PORT, SERVER_USER,
								  SERVER_DATABASE, NULL};
	PGconn *connection;

	while (PQstatus(connection = PQconnectdbParams(keywords, values, false)) != CONNECTION_OK)
	{
		PQfinish(connection);
		server_wait(10);
		server_log_read(&server_log);
	}
	PQsetNoticeProcessor(connection, ignore_notice, NULL);
	return connection;
}

static bool
is_setting(const Session *session, const char *name)
{
	PGresult *result =
		PQexecParams(session->connection, "SELECT FROM pg_settings WHERE name = '" PREFIX "' || $1",
					 1, NULL, &name, NULL, NULL, 0);
	bool found = PQntuples(result) == 1;

	PQclear(result);
	return found;
}

/* Puts the command's variables where the extension names its settings. */
static const char *
in_own_words(const Session *session, const char *message)
{
	const char *done = "";

	for (const char *at; (at = strstr(message, PREFIX));)
	{
		const char *start = at + strlen(PREFIX);
		const char *end = start + strspn(start, NAME_CHARACTERS);
		const char *name = text("%.*s", (int) (end - start), start);

		done = is_setting(session, name) ? text("%s%.*s%s", done, (int) (at - message), message,
												variables_name_of(session->variables, name))
										 : text("%s%.*s", done, (int) (end - message), message);
		message = end;
	}
	return text("%s%s", done, message);
}

static PGresult *
run(const Session *session, const char *statement)
{
	PGresult *result = PQexec(session->connection, statement);
	const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

	if (PQresultStatus(result) == PGRES_COMMAND_OK || PQresultStatus(result) == PGRES_TUPLES_OK)
		return result;
	die("%s", in_own_words(session, text("%s.%s%s%s%s",
										 message ? message : PQerrorMessage(session->connection),
										 detail ? " " : "", detail ? detail : "", hint ? " " : "",
										 hint ? hint : "")));
}

/* ALTER SYSTEM refuses a bad value, where one in postgresql.conf would only be logged. */
static void
apply_setting(const Session *session, const Assignment *setting)
{
	const char *value =
		PQescapeLiteral(session->connection, setting->value, strlen(setting->value));

	if (!is_setting(session, setting->name))
		die("%s is not a setting; see " COMMAND " --help", setting->variable);
	if (!value)
		die("%s is not valid UTF-8", setting->variable);
	PQclear(run(session, text("ALTER SYSTEM SET " PREFIX "%s = %s", setting->name, value)));
}

/*
 * For a start without PGLSN_TABLE_NAMES: ends the command if the relay would pass over rows. It may
 * run on the folder's routes alone. It may also start with no route on an existing slot that it has
 * not read yet, since the relay is then blocked, and keeps the backlog, until a route is added.
 */
static void
require_routes(const Session *session, SlotKind slot)
{
	PGresult *result = run(
		session,
		"SELECT (SELECT min(format('%s.%s', t->>'listed_schema', t->>'listed_name')) "
		"        FROM pglsn_kafka.remote_state, jsonb_array_elements(tables) t "
		"        WHERE t->>'ended' = '0/0' AND t->'description'->'route'->>'automatic' = 'true'), "
		"  EXISTS (TABLE pglsn_kafka.remote_routes), status IN ('new', 'adopted') "
		"FROM pglsn_kafka.installation");
	bool has_routes = PQgetvalue(result, 0, 1)[0] == 't';
	bool has_read_nothing = PQgetvalue(result, 0, 2)[0] == 't';

	if (!PQgetisnull(result, 0, 0))
		variables_demand_list(text(", so the rows of %s, which has been relayed by a list until "
								   "now, would be passed over",
								   PQgetvalue(result, 0, 0)));
	if (!has_routes && (slot == SLOT_MISSING || !has_read_nothing))
		variables_demand_list(", and there is no route");
	PQclear(result);
}

static void
set_up(const Session *session, SlotKind slot)
{
	for (const Assignment *setting = session->variables->settings; setting; setting = setting->next)
		apply_setting(session, setting);
	PQclear(run(session, "CREATE EXTENSION IF NOT EXISTS pglsn_kafka"));
	if (slot != SLOT_UNSEEN && !variables_find(session->variables, "tables"))
		require_routes(session, slot);

	/*
	 * preflight_remote() saw the slot. If it has gone since, the relay must report a gap, not make
	 * a new slot.
	 */
	if (!session->variables->state_dir)
		PQclear(run(session, "UPDATE pglsn_kafka.installation SET promised = true"));
	apply_setting(session, &(Assignment){"databases", SERVER_DATABASE, "", NULL});
	PQclear(run(session, "SELECT pg_reload_conf()"));
}

/*
 * Whether the command stays up for a blocked relay. It does where SQL on the private server is a
 * way out: skip() for an event, or a call whose effect the state folder keeps. Any other problem
 * needs other variables, and so another start.
 */
static bool
can_be_mended_from_psql(const Session *session, ProblemCode code)
{
	return code == PROBLEM_EVENT_UNDELIVERABLE ||
		   (session->variables->state_dir && problem_effect(code) == EFFECT_NEEDS_CALL);
}

/* Returns whether the relay streams or is paused. Ends the command if it is blocked for good. */
static bool
look_at_relay(const Session *session)
{
	/* An older state folder's view lacks last_error_code until the relay has updated it. */
	PGresult *result =
		run(session, "SELECT state, last_error, to_jsonb(s)->>'last_error_code', slot, "
					 "decoder FROM pglsn_kafka.stats s");
	const char *state = PQntuples(result) == 1 ? PQgetvalue(result, 0, 0) : "";
	bool is_well = strcmp(state, "streaming") == 0 || strcmp(state, "paused") == 0;

	if (strcmp(state, "blocked") == 0 &&
		!can_be_mended_from_psql(session, problem_find(PQgetvalue(result, 0, 2))))
	{
		server_log.detail = server_log.detail == LOG_EVERYTHING ? LOG_EVERYTHING : LOG_NOTHING;
		die("%s", in_own_words(session, PQgetvalue(result, 0, 1)));
	}
	if (is_well)
		say("%s, with slot \"%s\" and %s", state, PQgetvalue(result, 0, 3),
			PQgetvalue(result, 0, 4));
	PQclear(result);
	return is_well;
}

static void
show_at_least(LogDetail detail)
{
	if (server_log.detail < detail)
		server_log.detail = detail;
}

/*
 * A problem that ends the command must be printed once, and not also as a line of the server's log.
 * The relay shows a state before it logs it. So each round takes in the log, then looks at the
 * state, and only then prints what it took in.
 */
void
relay_start(const Variables *variables, const char *folder, SlotKind slot)
{
	Session session = {variables, connect_to(folder)};

	server_log_read(&server_log);
	set_up(&session, slot);
	show_at_least(LOG_WARNINGS);
	for (int polls = 0;; polls++)
	{
		server_log_receive(&server_log);
		if (look_at_relay(&session))
			break;
		server_log_show(&server_log);
		server_wait(polls < QUICK_POLLS ? QUICK_POLL_MS : SLOW_POLL_MS);
	}
	PQfinish(session.connection);
	server_log_read(&server_log);
	show_at_least(LOG_NOTES);
}
