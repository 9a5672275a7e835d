/*
 * add_route(), drop_route() and set_format(), and the trigger that passes changes of routes on to
 * ddl/tracking.c.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "api/publishing.h"
#include "server/problem.h"
#include "server/requests.h"
#include "api/sql_function.h"
#include "store/sources.h"
#include "server/sql.h"
#include "ddl/tracking.h"
#include "table/rules.h"
#include "catalog/view_query.h"
#include "settings/settings.h"

static void
claim_table_behind(Oid source)
{
	const Description *view = sources_describe(source);
	Oid table = view && view->query ? view_query_describe(view)->table : InvalidOid;

	if (OidIsValid(table))
		publishing_lock(table, "route");
}

static Oid
source_argument(FunctionCallInfo fcinfo)
{
	Oid table = PG_ARGISNULL(0) ? InvalidOid : PG_GETARG_OID(0);

	if (!get_rel_name(table))
		PROBLEM_RAISE(TABLE_NEEDED, "a route");
	publishing_lock(table, "route");
	return table;
}

SQL_FUNCTION(pglsn_kafka_add_route)
{
	Oid source = source_argument(fcinfo);
	const char *table = OID_TEXT(source);

	settings_refuse_with_remote(
		"add_route()",
		"For a table there, call pglsn_kafka.add_remote_route(). Views are not relayed from a remote server.");
	claim_table_behind(source);
	if (PG_ARGISNULL(1) || PG_ARGISNULL(2))
		PROBLEM_RAISE(ROUTE_INCOMPLETE);
	sql("INSERT INTO pglsn_kafka.routes VALUES ($1::oid, $2, $3, $4, $5, $6::jsonb, $7, $8) "
		"ON CONFLICT (source) DO UPDATE SET (topic, payload_column, key_column, headers_column, "
		"header_columns, partition_column, timestamp_column, automatic) = "
		"($2, $3, $4, $5, $6::jsonb, $7, $8, false)",
		table, argument_text(fcinfo, 1, F_TEXTOUT), argument_text(fcinfo, 2, F_NAMEOUT),
		argument_text(fcinfo, 3, F_NAMEOUT), argument_text(fcinfo, 4, F_NAMEOUT),
		argument_text(fcinfo, 5, F_JSONB_OUT), argument_text(fcinfo, 6, F_NAMEOUT),
		argument_text(fcinfo, 7, F_NAMEOUT));
	PG_RETURN_VOID();
}

SQL_FUNCTION(pglsn_kafka_drop_route)
{
	Oid table = source_argument(fcinfo);

	if (!sql("DELETE FROM pglsn_kafka.routes WHERE source = $1::oid RETURNING 1", OID_TEXT(table)))
		PROBLEM_RAISE(NO_ROUTE, get_rel_name(table));
	sql("DELETE FROM pglsn_kafka.vacant_routes WHERE left_by = $1::oid", OID_TEXT(table));
	PG_RETURN_VOID();
}

/* The route that the source's rows take, which may be only that of pglsn_kafka.tables. */
static Route *
own_route(const Description *source)
{
	List *patterns = tracking_patterns();
	const Description *recorded = sources_recorded(source->table.oid);
	Route *route = !source->query ? rules_own_route(source, patterns, sources_recorded)
				   : recorded	  ? sources_view_route(recorded, patterns)
								  : NULL;

	if (!route)
		problem_raise_hint(
			PROBLEM(NOT_AN_OUTBOX, description_noun(source), description_name(source)), "%s",
			source->is_captured ? "A capture's format is an argument of pglsn_kafka.capture()."
			: sources_is_relayed(source, patterns)
				? "Set the format of the partitioned table or the view that relays its rows."
				: "First call pglsn_kafka.add_route(), or add it to pglsn_kafka.tables.");
	return route;
}

/* It makes the route an explicit one, since only such a route outlasts making the table anew. */
SQL_FUNCTION(pglsn_kafka_set_format)
{
	Oid table = source_argument(fcinfo);
	const Description *source = sources_describe(table);
	char *format = sql_value(sql("SELECT lower(trim($1))", argument_text(fcinfo, 1, F_TEXTOUT)));
	Route *route;

	settings_refuse_with_remote("set_format()",
								"Pass the format to pglsn_kafka.add_remote_route().");
	if (!source || !format)
		PROBLEM_RAISE(FORMAT_INCOMPLETE);
	claim_table_behind(table);
	route = own_route(source);
	if (strcmp(format, "raw") == 0)
		format = NULL;
	if (route->automatic && !format && PG_ARGISNULL(2))
		PG_RETURN_VOID();
	sql("INSERT INTO pglsn_kafka.routes SELECT * FROM jsonb_populate_record(NULL::pglsn_kafka.routes, "
		"$2::jsonb || jsonb_build_object('source', $1, 'automatic', false, 'format', $3, 'subject', $4)) "
		"ON CONFLICT (source) DO UPDATE SET (format, subject, automatic) = ($3, $4, false)",
		OID_TEXT(table), route_print(route), format, argument_text(fcinfo, 2, F_TEXTOUT));
	if (route->automatic)
		ereport(
			NOTICE,
			errmsg("%s %s now has a route, which holds its format", description_noun(source),
				   description_name(source)),
			errdetail(
				"It stays relayed whatever pglsn_kafka.tables says, and a column key or headers that is added later needs pglsn_kafka.add_route()."));
	if (format)
		settings_warn_without_registry();
	PG_RETURN_VOID();
}

static void
validate_route(Oid table)
{
	Description *description = sources_describe(table);

	if (!description)
		PROBLEM_RAISE(NOT_ROUTABLE, get_rel_name(table) ? get_rel_name(table) : "");
	if (description->route)
		route_validate(description->route, description);
}

/* Routes also change by plain SQL, which is how a dump restores them. */
SQL_FUNCTION(pglsn_kafka_on_route_change)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	List *tables;

	if (!CALLED_AS_TRIGGER(fcinfo) || tracking_in_progress() ||
		RelationGetRelid(trigger->tg_relation) != sql_own_table("routes"))
		return PointerGetDatum(NULL);
	tables = publishing_lock_for_trigger(trigger, "route");
	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event) || TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
	{
		claim_table_behind(llast_oid(tables));
		validate_route(llast_oid(tables));
	}
	tracking_follow(tables, TRACKING_ROUTE);
	requests_after_commit(AFTER_COMMIT_NUDGE);
	return PointerGetDatum(NULL);
}
