/*
 * check(): tells a person what keeps events from flowing, or soon will, with the statement that
 * mends it. People call it when the relay is down, so it asks the relay for nothing. It reads the
 * settings, the catalog and shared memory itself, and makes its own connections to the upstream and
 * to Kafka.
 *
 * Each part runs in a subtransaction, so one that fails costs only its own row. Say the password in
 * pglsn_kafka.remote is wrong. check_remote_login() raises the same error as the relay does, and
 * that becomes the row "login". check->remote stays NULL, so the parts that need the connection are
 * left out, and those about Kafka still run.
 *
 * To add a row, write a function that calls check_ok(), check_warning() or check_error(), list it
 * in `parts` below, and describe it in docs/monitoring.md.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/tuplestore.h"

#include "catalog/risks.h"
#include "store/schema_version.h"
#include "server/compat.h"
#include "check/check.h"
#include "server/readable.h"
#include "settings/syntax.h"

PG_FUNCTION_INFO_V1(pglsn_kafka_check);

/* For which relays a part runs. */
typedef enum Scope
{
	ALWAYS,	 /* even while the schema is older than the library */
	ALL,	 /* every relay */
	OWN,	 /* one that reads this database */
	REMOTE,	 /* one that reads a remote server */
	VISITED, /* the same, once check_remote_login() has succeeded */
	UPSTREAM /* OWN or VISITED */
} Scope;

typedef struct Part
{
	const char *name;
	void (*run)(Check *check);
	Scope scope;
} Part;

/* The rows come in this order, which is the order in which to mend them. */
static const Part parts[] = {
	{"preload", check_preload, ALWAYS},
	{"version", check_version, ALWAYS},
	{"wal_level", check_wal_level, OWN},
	{"database", check_database, ALWAYS},
	{"settings", check_settings, ALL},
	{"secrets", check_secrets, ALL},
	{"privileges", check_privileges, ALL},
	{"workers", check_workers, ALL},
	{"wal_senders", check_wal_senders, OWN},
	{"free_slots", check_free_slots, OWN},
	{"login", check_login, OWN},
	{"login", check_remote_login, REMOTE},
	{"plugin", check_plugin, OWN},
	{"plugin", check_remote_plugin, VISITED},
	{"plugin_allowed", check_plugin_allowed, OWN},
	{"tables", check_tables, OWN},
	{"tables", check_remote_tables, VISITED},
	{"publication", check_remote_publication, VISITED},
	{"own_tables", check_remote_leftovers, REMOTE},
	{"captures", check_captures, OWN},
	{"recorded_tables", check_recorded_tables, OWN},
	{"publications", check_publications, OWN},
	{"slot", check_slot, UPSTREAM},
	{"start_lsn", check_start_lsn, UPSTREAM},
	{"idle_timeout", check_idle_timeout, UPSTREAM},
	{"retained_wal", check_retained_wal, UPSTREAM},
	{"synchronous_standby", check_synchronous_standby, OWN},
	{"synchronous_standby", check_remote_synchronous, VISITED},
	{"failover", check_failover, OWN},
	{"failover", check_remote_failover, VISITED},
	{"orphaned_slots", check_orphaned_slots, ALL},
	{"sender", check_sender, ALL},
	{"brokers", check_brokers, ALL},
	{"registry", check_registry, ALL},
	{"capture_topics", check_capture_topics, OWN},
	{"copies", check_copies, ALL},
	{"dead_letters", check_dead_letters, ALL},
	{"retention", check_retention, OWN},
	{"http", check_http, ALL},
	{"relay", check_relay, ALWAYS},
};

static void
add_row(Check *check, const char *status, const char *detail, const char *hint)
{
	const char *texts[] = {check->name, status, detail, hint};
	Datum values[lengthof(texts)] = {0};
	bool nulls[lengthof(texts)];

	for (size_t i = 0; i < lengthof(texts); i++)
	{
		if (!(nulls[i] = texts[i] == NULL))
			values[i] = CStringGetTextDatum(readable_bytes(texts[i], GetDatabaseEncoding()));
	}
	tuplestore_putvalues(check->result->setResult, check->result->setDesc, values, nulls);
}

static void add_formatted_row(Check *check, const char *status, const char *hint,
							  const char *format, va_list arguments) pg_attribute_printf(4, 0);

static void
add_formatted_row(Check *check, const char *status, const char *hint, const char *format,
				  va_list arguments)
{
	char detail[4096];

	vsnprintf(detail, sizeof(detail), format, arguments);
	add_row(check, status, detail, hint);
}

void
check_ok(Check *check, const char *detail, ...)
{
	va_list arguments;

	va_start(arguments, detail);
	add_formatted_row(check, "ok", NULL, detail, arguments);
	va_end(arguments);
}

void
check_warning(Check *check, const char *hint, const char *detail, ...)
{
	va_list arguments;

	va_start(arguments, detail);
	add_formatted_row(check, "warning", hint, detail, arguments);
	va_end(arguments);
}

void
check_error(Check *check, const char *hint, const char *detail, ...)
{
	va_list arguments;

	va_start(arguments, detail);
	add_formatted_row(check, "error", hint, detail, arguments);
	va_end(arguments);
}

bool
check_risks(Check *check, const List *risks)
{
	foreach_ptr(const Problem, risk, risks)
		add_row(check, problem_is_fatal(risk) ? "error" : "warning", risk->message, risk->hint);
	return risks != NIL;
}

const char *
check_setting(const char *name)
{
	const char *value = GetConfigOption(name, true, false);

	return value ? pstrdup(value) : NULL;
}

bool
check_is_listed(const char *database)
{
	return names_find(settings_parse_databases(settings_databases), database) >= 0;
}

/* Reads what several parts need. */
static void
prepare(Check *check)
{
	List *rows = sql("SELECT status, slot, default_slot FROM pglsn_kafka.installation");
	SlotInfo *slot = palloc(sizeof(SlotInfo));
	char **installation;

	if (rows == NIL)
		PROBLEM_RAISE(INSTALLATION_EMPTY);
	installation = linitial(rows);
	check->settings = settings_for_database();
	check->database = check_value("SELECT current_database()");
	check->relay = shared_own_status();
	check->installation = installation[0];
	check->slot_name = installation[1][0] != '\0' ? installation[1] : installation[2];
	if (check->settings->slot[0] != '\0' && !syntax_slot(check->settings->slot))
		check->slot_name = check->settings->slot;
	check->slot = !check->settings->remote[0] && slot_inspect(check->slot_name, slot) ? slot : NULL;
	check->upstream_database = MyDatabaseId;
	check->wal_end = compat_wal_end();
	check->wal_limit_mb = max_slot_wal_keep_size_mb;
	check->idle_timeout = compat_idle_slot_timeout();
	check->plugin = check->slot && check->slot->plugin[0] != '\0'
						? check->slot->plugin
						: settings_plugin_name(settings_decoder(check->settings));
}

static bool
applies(const Check *check, Scope scope)
{
	if (scope == ALWAYS || !schema_version_is_current())
		return scope == ALWAYS;
	if (!check->settings->remote[0])
		return scope != REMOTE && scope != VISITED;
	return scope == ALL || scope == REMOTE || (scope != OWN && check->remote);
}

static void
run_part(Check *check, const Part *part)
{
	Subtransaction sub = sql_sub_begin();

	check->name = part->name;
	PG_TRY();
	{
		part->run(check);
		sql_sub_end(sub, true);
	}
	PG_CATCH();
	{
		ErrorData *error = sql_sub_catch(sub);

		if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
			ReThrowError(error);
		check_error(check, error->hint ? error->hint : "Remove the cause, and run check() again.",
					"%s%s%s", error->message, error->detail ? ". " : "",
					error->detail ? error->detail : "");
	}
	PG_END_TRY();
}

Datum
pglsn_kafka_check(PG_FUNCTION_ARGS)
{
	Check check = {.result = (ReturnSetInfo *) fcinfo->resultinfo, .needs_walsender = true};
	int guc_level = NewGUCNestLevel();

	/*
	 * With the time limits on the login and on the brokers, this keeps check() under ten seconds.
	 */
	set_config_option("lock_timeout", "500ms", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
					  false);
	compat_materialize(fcinfo);

	sql("SELECT pg_stat_clear_snapshot()");
	prepare(&check);
	PG_TRY();
	{
		for (size_t i = 0; i < lengthof(parts); i++)
			if (applies(&check, parts[i].scope))
				run_part(&check, &parts[i]);
	}
	PG_FINALLY();
	{
		connection_close_all();
	}
	PG_END_TRY();

	AtEOXact_GUC(true, guc_level);
	return (Datum) 0;
}
