/*
 * capture(), drop_capture(), snapshot() and cancel_snapshot(), and the trigger that passes changes
 * of captures on to catalog/tracking.c.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "api/arguments.h"
#include "api/claims.h"
#include "api/requests.h"
#include "catalog/capture_filter.h"
#include "catalog/capture_risks.h"
#include "catalog/captures.h"
#include "catalog/snapshot_jobs.h"
#include "catalog/sources.h"
#include "catalog/stored_json.h"
#include "catalog/tracking.h"
#include "catalog/unique_indexes.h"
#include "server/sql.h"
#include "settings/settings.h"

PG_FUNCTION_INFO_V1(pglsn_kafka_capture);
PG_FUNCTION_INFO_V1(pglsn_kafka_drop_capture);
PG_FUNCTION_INFO_V1(pglsn_kafka_snapshot);
PG_FUNCTION_INFO_V1(pglsn_kafka_cancel_snapshot);
PG_FUNCTION_INFO_V1(pglsn_kafka_on_capture_change);

/* Those of capture(). */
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
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("\"%s\" cannot be captured", get_rel_name(table) ? get_rel_name(table) : ""),
			errhint("Capture an ordinary or partitioned table of your own that is not temporary."));
	return description;
}

static Oid
source_argument(FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(SOURCE) || !get_rel_name(PG_GETARG_OID(SOURCE)))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("a capture needs an existing table"),
				errhint("Pass the table's name as the first argument."));
	return PG_GETARG_OID(SOURCE);
}

static const char *
names_argument(FunctionCallInfo fcinfo, int number)
{
	const char *names = argument_text(fcinfo, number, F_ARRAY_OUT);

	if (names && strcmp(names, "{}") == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a capture's list of columns is empty"),
				errhint("Leave the argument out for its default."));
	return names;
}

/* Debezium falls back on any unique index. It is written down, so that another cannot take its
 * place. */
static const char *
fallback_key(Oid table)
{
	const List *indexes = unique_indexes_of(table);
	const UniqueIndex *first = indexes ? linitial(indexes) : NULL;
	StringInfoData json;

	if (!first || first->is_primary || first->is_identity)
		return NULL;
	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	stored_json_print_names(&json, "key", first->columns);
	return sql_value(sql("SELECT ARRAY(SELECT jsonb_array_elements_text($1::jsonb->'key'))",
						 psprintf("%s}", json.data)));
}

static void
tell_risks(Oid table)
{
	const Description *description = sources_recorded(table);
	const Capture *capture = description->capture;
	ListCell *cell;

	foreach(cell, capture_risks_of(description, tracking_uses_wal2json()))
		risks_report(lfirst(cell), ((Risk *) lfirst(cell))->fatal ? ERROR : WARNING);
	if (capture->options.format == FORMAT_AVRO)
		settings_warn_without_registry();
	foreach(cell, capture->columns ? capture->key : NIL)
		if (names_find(capture->columns, lfirst(cell)) < 0)
			ereport(NOTICE,
					errmsg("column \"%s\" is not among the columns, but is still sent in the key",
						   (char *) lfirst(cell)));
}

Datum
pglsn_kafka_capture(PG_FUNCTION_ARGS)
{
	Oid table = source_argument(fcinfo);
	const char *filter = argument_text(fcinfo, FILTER, F_TEXTOUT);
	const char *key = names_argument(fcinfo, KEY_COLUMNS);
	const Description *description;

	settings_refuse_with_remote("capture()", ONLY_INSIDE_HINT);
	claims_take(table, "capture");
	description = describe_table(table);
	capture_options_parse(argument_text(fcinfo, FORMAT, F_TEXTOUT),
						  argument_text(fcinfo, ENVELOPE, F_TEXTOUT),
						  argument_text(fcinfo, OPTIONS, F_JSONB_OUT));
	if (PG_ARGISNULL(SNAPSHOT) || PG_GETARG_BOOL(SNAPSHOT))
		snapshot_jobs_add(table, table, NULL);
	sql("INSERT INTO pglsn_kafka.captures VALUES ($1::oid, $2, lower(trim($3)), lower(trim($4)), $5::name[], $6::name[], $7, $8::jsonb) "
		"ON CONFLICT (source) DO UPDATE SET (topic, format, envelope, columns, key_columns, filter, options) = "
		"($2, excluded.format, excluded.envelope, $5::name[], $6::name[], $7, $8::jsonb)",
		OID_TEXT(table), argument_text(fcinfo, TOPIC, F_TEXTOUT),
		argument_text(fcinfo, FORMAT, F_TEXTOUT), argument_text(fcinfo, ENVELOPE, F_TEXTOUT),
		names_argument(fcinfo, COLUMNS), key ? key : fallback_key(table),
		filter ? capture_filter_normalize(description, filter) : NULL,
		argument_text(fcinfo, OPTIONS, F_JSONB_OUT));
	tell_risks(table);
	PG_RETURN_VOID();
}

/* Returns the captured table. With `or_partition`, the one that is given may be below that. */
static Oid
require_capture(Oid table, bool or_partition)
{
	Oid captured = captures_find_above(table);

	if (!OidIsValid(captured) || (captured != table && !or_partition))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("table \"%s\" has no capture", get_rel_name(table)),
				OidIsValid(captured)
					? errhint("It is a partition of captured table \"%s\".", get_rel_name(captured))
					: errhint("See pglsn_kafka.captures, and pglsn_kafka.capture()."));
	return captured;
}

Datum
pglsn_kafka_drop_capture(PG_FUNCTION_ARGS)
{
	Oid table = source_argument(fcinfo);

	claims_take(table, "end the capture of");
	sql("DELETE FROM pglsn_kafka.captures WHERE source = $1::oid",
		OID_TEXT(require_capture(table, false)));
	PG_RETURN_VOID();
}

Datum
pglsn_kafka_snapshot(PG_FUNCTION_ARGS)
{
	Oid table = source_argument(fcinfo);
	const char *condition = argument_text(fcinfo, 1, F_TEXTOUT);
	ListCell *cell;

	settings_refuse_with_remote("snapshot()", ONLY_INSIDE_HINT);
	claims_check(table, "snapshot");

	/* The condition runs with the caller's rights, on one partition at a time. */
	foreach(cell, find_all_inheritors(table, AccessShareLock, NULL))
		if (condition && get_rel_relispartition(lfirst_oid(cell)) &&
			get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION)
			claims_check(lfirst_oid(cell), "snapshot");
	if (condition)
		capture_filter_parse(condition, "the condition");
	snapshot_jobs_add(require_capture(table, true), table, condition);
	requests_after_commit(AFTER_COMMIT_NUDGE);
	PG_RETURN_VOID();
}

Datum
pglsn_kafka_cancel_snapshot(PG_FUNCTION_ARGS)
{
	Oid table = source_argument(fcinfo);

	claims_check(table, "snapshot");
	requests_after_commit(AFTER_COMMIT_NUDGE);
	PG_RETURN_BOOL(snapshot_jobs_remove(require_capture(table, false), false) > 0);
}

/* Captures also change by plain SQL, which is how a dump restores them. */
Datum
pglsn_kafka_on_capture_change(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	List *tables;

	if (!CALLED_AS_TRIGGER(fcinfo) || tracking_in_progress() ||
		RelationGetRelid(trigger->tg_relation) != sql_own_table("captures"))
		return PointerGetDatum(NULL);
	tables = claims_take_for_trigger(trigger, "capture");
	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event) || TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
		describe_table(llast_oid(tables));
	tracking_follow(tables, TRACKING_ROUTE);
	requests_after_commit(AFTER_COMMIT_NUDGE);
	return PointerGetDatum(NULL);
}
