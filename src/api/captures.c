/*
 * capture(), drop_capture(), the functions for snapshots, accept_stale(), and the trigger that
 * passes changes of captures on to ddl/tracking.c.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "api/captured_table.h"
#include "api/publishing.h"
#include "server/problem.h"
#include "server/requests.h"
#include "api/sql_function.h"
#include "catalog/capture_filter.h"
#include "store/capture_limits.h"
#include "ddl/capture_risks.h"
#include "store/captures.h"
#include "store/snapshot_jobs.h"
#include "store/sources.h"
#include "store/stale_marks.h"
#include "table/stored_json.h"
#include "ddl/tracking.h"
#include "catalog/unique_indexes.h"
#include "server/sql.h"
#include "settings/settings.h"

/* The arguments of capture(), by number. */
enum
{
	SOURCE,
	TOPIC,
	FORMAT,
	ENVELOPE,
	COLUMNS,
	KEY_COLUMNS,
	FILTER,
	SNAPSHOT,
	OPTIONS
};

static Description *
describe_table(Oid table)
{
	Description *description = sources_describe(table);

	if (!description || description->query)
		PROBLEM_RAISE(NOT_CAPTURABLE, get_rel_name(table) ? get_rel_name(table) : "");
	return description;
}

static Oid
source_argument(FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(SOURCE) || !get_rel_name(PG_GETARG_OID(SOURCE)))
		PROBLEM_RAISE(TABLE_NEEDED, "a capture");
	return PG_GETARG_OID(SOURCE);
}

static bool
is_empty_array(Datum array)
{
	return array && ARR_NDIM(DatumGetArrayTypeP(array)) == 0;
}

/* As the text of a name[], or NULL for none. */
static const char *
array_of(const List *names)
{
	Datum *items = palloc(sizeof(Datum) * list_length(names));

	for (int i = 0; i < list_length(names); i++)
		items[i] = CStringGetTextDatum(list_nth(names, i));
	return names ? OidOutputFunctionCall(F_ARRAY_OUT, PointerGetDatum(construct_array(
														  items, list_length(names), TEXTOID, -1,
														  false, TYPALIGN_INT)))
				 : NULL;
}

static List *
names_argument(FunctionCallInfo fcinfo, int number)
{
	ArrayType *array = PG_GETARG_ARRAYTYPE_P(number);
	List *names = NIL;
	Datum *items;
	int count;

	if (ARR_NDIM(array) > 1 || array_contains_nulls(array))
		PROBLEM_RAISE(CAPTURE_MALFORMED);
	deconstruct_array(array, NAMEOID, NAMEDATALEN, false, TYPALIGN_CHAR, &items, NULL, &count);
	for (int i = 0; i < count; i++)
		names = lappend(names, NameStr(*DatumGetName(items[i])));
	return names;
}

static List *
kept_columns(const Description *table, const CaptureLimits *limits)
{
	bool fits = limits->columns != NIL;

	foreach_ptr(const char, name, limits->columns)
		fits &= description_column(table, name) != NULL;
	if (!fits)
		PROBLEM_RAISE(EARLIER_COLUMNS_UNFIT, description_name(table));
	ereport(NOTICE,
			errmsg("the capture of table %s keeps the columns %s", description_name(table),
				   array_of(limits->columns)),
			errhint("To send others, name them, or pass columns => '{*}' for all."));
	return limits->columns;
}

/* The columns to send, or NIL for all. '{*}' means all, unless the table has a column called *. */
static List *
choose_columns(FunctionCallInfo fcinfo, const Description *table, const CaptureLimits *limits)
{
	List *columns;

	if (PG_ARGISNULL(COLUMNS))
		return limits->hides_columns ? kept_columns(table, limits) : NIL;
	if (!(columns = names_argument(fcinfo, COLUMNS)))
		PROBLEM_RAISE(CAPTURE_LIST_EMPTY);
	return names_equal(columns, list_make1("*")) && !description_column(table, "*") ? NIL : columns;
}

/* The filter in its stored form, or NULL for all rows. */
static const char *
choose_filter(FunctionCallInfo fcinfo, const Description *table, const CaptureLimits *limits)
{
	const char *filter = argument_text(fcinfo, FILTER, F_TEXTOUT);

	if (filter)
		return strcmp(filter = capture_filter_normalize(table, filter), "true") == 0 ? NULL
																					 : filter;
	if (limits->filter)
		ereport(
			NOTICE,
			errmsg("the capture of table %s keeps the filter that it had", description_name(table)),
			errhint("To send other rows, pass another, or filter => 'true' for all."));
	return limits->filter;
}

/*
 * The key_columns to store. NIL stands for the primary key or replica identity, or for no key if
 * the table has neither. Like Debezium, this falls back on any unique index. That index's columns
 * are then stored, so that an index made later cannot change the key.
 */
static List *
choose_key(FunctionCallInfo fcinfo, const Description *table, const CaptureLimits *limits,
		   const List *columns)
{
	const List *indexes = unique_indexes_of(table->table.oid);
	const UniqueIndex *first = indexes ? linitial(indexes) : NULL;
	bool has_own_key = first && (first->is_primary || first->is_identity);
	const char *hidden;

	if (!PG_ARGISNULL(KEY_COLUMNS))
	{
		if (has_own_key && is_empty_array(PG_GETARG_DATUM(KEY_COLUMNS)))
			PROBLEM_RAISE(CAPTURE_LIST_EMPTY);
		return names_argument(fcinfo, KEY_COLUMNS);
	}
	if (!first || !(hidden = capture_limits_hidden_in_key(limits, columns, first->columns)))
		return !first || has_own_key ? NIL : first->columns;
	if (!limits->key_columns)
		PROBLEM_RAISE(KEY_WIDENS, description_name(table), hidden);
	return limits->key_columns;
}

static void
tell_risks(Oid table)
{
	const Description *description = sources_recorded(table);
	const Capture *capture = description->capture;

	foreach_ptr(const Problem, risk, capture_risks_of(description))
		risks_report(risk);
	if (capture->options.format == FORMAT_AVRO)
		settings_warn_without_registry();
	foreach_ptr(const char, name, capture->columns ? capture->key : NIL)
		if (names_find(capture->columns, name) < 0)
			ereport(NOTICE,
					errmsg("column \"%s\" is not among the columns, but is still sent in the key",
						   name));
}

/* Takes the table as it was before the call. A topic that is new to it has none of its rows. */
static void
send_existing_rows(const Description *before)
{
	const char *prefix = captures_topic_prefix(settings_for_database()->topic_prefix);
	const TableName *name = &before->table;

	if (before->capture &&
		strcmp(capture_topic(before->capture, prefix, name),
			   capture_topic(sources_recorded(name->oid)->capture, prefix, name)) == 0)
		snapshot_jobs_add(name->oid, name->oid, NULL);
	else
		snapshot_jobs_add_owed(name->oid, name->oid);
}

SQL_FUNCTION(pglsn_kafka_capture)
{
	Oid table = source_argument(fcinfo);
	const Description *description;
	CaptureLimits limits;
	const List *columns, *key;
	const char *filter;
	int64 version;

	settings_refuse_with_remote("capture()", ONLY_INSIDE_HINT);
	publishing_lock(table, "capture");
	description = describe_table(table);
	capture_options_parse(argument_text(fcinfo, FORMAT, F_TEXTOUT),
						  argument_text(fcinfo, ENVELOPE, F_TEXTOUT),
						  argument_text(fcinfo, OPTIONS, F_JSONB_OUT));
	limits = description->capture ? capture_limits_of(description->capture)
								  : capture_limits_find(&description->table);
	columns = choose_columns(fcinfo, description, &limits);
	key = choose_key(fcinfo, description, &limits, columns);
	filter = choose_filter(fcinfo, description, &limits);
	version = sources_version(table);
	sql("INSERT INTO pglsn_kafka.captures VALUES ($1::oid, $2, lower(trim($3)), lower(trim($4)), $5::name[], $6::name[], $7, $8::jsonb) "
		"ON CONFLICT (source) DO UPDATE SET (topic, format, envelope, columns, key_columns, filter, options) = "
		"($2, excluded.format, excluded.envelope, $5::name[], $6::name[], $7, $8::jsonb)",
		OID_TEXT(table), argument_text(fcinfo, TOPIC, F_TEXTOUT),
		argument_text(fcinfo, FORMAT, F_TEXTOUT), argument_text(fcinfo, ENVELOPE, F_TEXTOUT),
		array_of(columns), array_of(key), filter, argument_text(fcinfo, OPTIONS, F_JSONB_OUT));
	if (PG_ARGISNULL(SNAPSHOT) || PG_GETARG_BOOL(SNAPSHOT))
		send_existing_rows(description);
	else if (description->capture && sources_version(table) != version)
		stale_marks_note(table, MENDING_DECLINED, NULL);
	tell_risks(table);
	PG_RETURN_VOID();
}

SQL_FUNCTION(pglsn_kafka_drop_capture)
{
	Oid table = source_argument(fcinfo);

	publishing_lock(table, "end the capture of");
	sql("DELETE FROM pglsn_kafka.captures WHERE source = $1::oid",
		OID_TEXT(captured_table_require(table, false)));
	PG_RETURN_VOID();
}

/* The table may be a partition of the captured one. */
static void
start_snapshot(Oid table, const char *condition)
{
	PreventCommandIfReadOnly("a snapshot");
	publishing_check(table, "snapshot");

	/* The condition runs with the caller's rights, on one partition at a time. */
	foreach_oid(member, find_all_inheritors(table, AccessShareLock, NULL))
		if (condition && get_rel_relispartition(member) &&
			get_rel_relkind(member) == RELKIND_RELATION)
			publishing_check(member, "snapshot");
	if (condition)
		capture_filter_parse(condition, "the condition");
	snapshot_jobs_add(captured_table_require(table, true), table, condition);
	requests_after_commit(AFTER_COMMIT_NUDGE);
}

SQL_FUNCTION(pglsn_kafka_snapshot)
{
	Oid table = source_argument(fcinfo);

	settings_refuse_with_remote("snapshot()", ONLY_INSIDE_HINT);
	start_snapshot(table, argument_text(fcinfo, 1, F_TEXTOUT));
	PG_RETURN_VOID();
}

SQL_FUNCTION(pglsn_kafka_snapshot_table)
{
	start_snapshot(captured_table_find(fcinfo, "snapshot_table()"),
				   argument_text(fcinfo, 1, F_TEXTOUT));
	PG_RETURN_VOID();
}

SQL_FUNCTION(pglsn_kafka_cancel_snapshot)
{
	Oid table = source_argument(fcinfo);
	int unfinished;

	PreventCommandIfReadOnly("cancel_snapshot()");
	publishing_check(table, "snapshot");
	unfinished = snapshot_jobs_remove(captured_table_require(table, false), false);

	/* Otherwise the relay would start an automatic snapshot again. */
	stale_marks_note(table, MENDING_DECLINED, NULL);
	requests_after_commit(AFTER_COMMIT_NUDGE);
	PG_RETURN_BOOL(unfinished > 0);
}

static void
accept_marks(Visit *visit, const Description *table, void *argument)
{
	stale_marks_note(table->table.oid, MENDING_ACCEPTED, NULL);
}

SQL_FUNCTION(pglsn_kafka_accept_stale)
{
	PreventCommandIfReadOnly("accept_stale()");
	captured_table_visit(fcinfo, "accept_stale()", "accept the state of", accept_marks, NULL);
	PG_RETURN_VOID();
}

/*
 * Whether the change leaves `columns` empty. That would read as all columns, which someone who took
 * out the last one with array_remove() cannot have meant. Release 0.2.0 allowed it, so a row that
 * is empty already, or comes from a dump, passes.
 */
static bool
empties_columns(const TriggerData *trigger)
{
	TupleDesc descriptor = RelationGetDescr(trigger->tg_relation);
	bool is_null;
	bool first_is_empty =
		is_empty_array(heap_getattr(trigger->tg_trigtuple, COLUMNS + 1, descriptor, &is_null));

	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event))
		return first_is_empty && check_function_bodies;
	return !first_is_empty &&
		   is_empty_array(heap_getattr(trigger->tg_newtuple, COLUMNS + 1, descriptor, &is_null));
}

/* Captures also change by plain SQL, which is how a dump restores them. */
SQL_FUNCTION(pglsn_kafka_on_capture_change)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	List *tables;

	if (!CALLED_AS_TRIGGER(fcinfo) || tracking_in_progress() ||
		RelationGetRelid(trigger->tg_relation) != sql_own_table("captures"))
		return PointerGetDatum(NULL);
	tables = publishing_lock_for_trigger(trigger, "capture");
	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event) || TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
	{
		describe_table(llast_oid(tables));
		if (empties_columns(trigger))
			PROBLEM_RAISE(CAPTURE_LIST_EMPTY);
	}
	tracking_follow(tables, TRACKING_ROUTE);
	requests_after_commit(AFTER_COMMIT_NUDGE);
	return PointerGetDatum(NULL);
}
