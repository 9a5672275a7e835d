/*
 * check(): runs each part in a subtransaction of its own, and gathers the rows.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/resowner.h"
#include "utils/tuplestore.h"

#include "server/compat.h"
#include "check/check.h"
#include "server/readable.h"
#include "settings/syntax.h"

PG_FUNCTION_INFO_V1(pglsn_kafka_check);

typedef struct Part
{
	const char *name;
	void (*run)(Check *check);
} Part;

/* In the order in which to mend them. */
static const Part parts[] = {
	{"preload", check_preload},
	{"version", check_version},
	{"wal_level", check_wal_level},
	{"database", check_database},
	{"settings", check_settings},
	{"secrets", check_secrets},
	{"privileges", check_privileges},
	{"workers", check_workers},
	{"wal_senders", check_wal_senders},
	{"free_slots", check_free_slots},
	{"login", check_login},
	{"plugin", check_plugin},
	{"plugin_allowed", check_plugin_allowed},
	{"tables", check_tables},
	{"captures", check_captures},
	{"recorded_tables", check_recorded_tables},
	{"publications", check_publications},
	{"slot", check_slot},
	{"start_lsn", check_start_lsn},
	{"idle_timeout", check_idle_timeout},
	{"retained_wal", check_retained_wal},
	{"synchronous_standby", check_synchronous_standby},
	{"failover", check_failover},
	{"orphaned_slots", check_orphaned_slots},
	{"sender", check_sender},
	{"brokers", check_brokers},
	{"registry", check_registry},
	{"capture_topics", check_capture_topics},
	{"dead_letters", check_dead_letters},
	{"retention", check_retention},
	{"http", check_http},
	{"relay", check_relay},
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

List *
check_rows(const char *query, const char *first, const char *second)
{
	Oid types[] = {TEXTOID, TEXTOID};
	Datum values[] = {CStringGetTextDatum(first ? first : ""),
					  CStringGetTextDatum(second ? second : "")};
	const char nulls[] = {first ? ' ' : 'n', second ? ' ' : 'n'};
	List *rows = NIL;

	if (SPI_execute_with_args(query, 2, types, values, nulls, true, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not run query: %s", query);
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		TupleDesc columns = SPI_tuptable->tupdesc;
		char **row = palloc(columns->natts * sizeof(char *));

		for (int column = 0; column < columns->natts; column++)
			row[column] = SPI_getvalue(SPI_tuptable->vals[i], columns, column + 1);
		rows = lappend(rows, row);
	}
	SPI_freetuptable(SPI_tuptable);
	return rows;
}

const char *
check_value(const char *query, const char *first, const char *second)
{
	List *rows = check_rows(query, first, second);

	return rows ? ((char **) linitial(rows))[0] : NULL;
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
	List *names = settings_parse_databases(settings_databases);
	ListCell *cell;

	foreach(cell, names)
	{
		if (strcmp(lfirst(cell), database) == 0)
			return true;
	}
	return false;
}

static const RelayStatus *
find_relay(void)
{
	List *statuses = shared ? shared_snapshot() : NIL;
	ListCell *cell;

	foreach(cell, statuses)
	{
		if (((RelayStatus *) lfirst(cell))->database_oid == MyDatabaseId)
			return lfirst(cell);
	}
	return NULL;
}

/* Reads what several parts need. */
static void
prepare(Check *check)
{
	List *rows =
		check_rows("SELECT status, slot, default_slot FROM pglsn_kafka.installation", NULL, NULL);
	SlotInfo *slot = palloc(sizeof(SlotInfo));
	char **installation;

	if (rows == NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table pglsn_kafka.installation is empty"),
				errhint("Drop the extension and create it again."));
	installation = linitial(rows);
	check->settings = settings_for_database();
	check->database = check_value("SELECT current_database()", NULL, NULL);
	check->relay = find_relay();
	check->installation = installation[0];
	check->slot_name = installation[1][0] != '\0' ? installation[1] : installation[2];
	if (check->settings->slot[0] != '\0' && !syntax_slot(check->settings->slot))
		check->slot_name = check->settings->slot;
	check->slot = slot_inspect(check->slot_name, slot) ? slot : NULL;
	check->plugin = check->slot && check->slot->plugin[0] != '\0'
						? check->slot->plugin
						: settings_plugin_name(check->settings->decoder);
}

static void
run_part(Check *check, const Part *part)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;

	check->name = part->name;
	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		part->run(check);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
		MemoryContextSwitchTo(context);
		CurrentResourceOwner = owner;
		if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
			ReThrowError(error);
		check_error(check, error->hint ? error->hint : "Remove the cause, and run check() again.",
					"%s%s%s", error->message, error->detail ? ". " : "",
					error->detail ? error->detail : "");
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
}

Datum
pglsn_kafka_check(PG_FUNCTION_ARGS)
{
	Check check = {.result = (ReturnSetInfo *) fcinfo->resultinfo, .needs_walsender = true};
	int guc_level = NewGUCNestLevel();

	/* With the login's and the brokers' limits, this keeps the whole under ten seconds. */
	set_config_option("lock_timeout", "500ms", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
					  false);
	compat_materialize(fcinfo);
	SPI_connect();
	check_rows("SELECT pg_stat_clear_snapshot()", NULL, NULL);
	prepare(&check);
	for (size_t i = 0; i < lengthof(parts); i++)
		run_part(&check, &parts[i]);
	SPI_finish();
	AtEOXact_GUC(true, guc_level);
	return (Datum) 0;
}
