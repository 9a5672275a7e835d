/*
 * add_remote_route() and drop_remote_route(), and the trigger that has the relay start again with
 * the routes as they are.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

#include "server/requests.h"
#include "api/sql_function.h"
#include "catalog/risks.h"
#include "table/rules.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "upstream/remote/publication.h"
#include "upstream/remote/visit.h"
#include "upstream/remote/route_note.h"

static char *
spelling_of(const char *source)
{
	TableName name = remote_state_parse_name(source);

	return quote_qualified_identifier(name.schema, name.name);
}

/* Plain SQL may have spelt it in another way. */
static bool
delete_route(const char *source)
{
	List *rows = sql("SELECT source FROM pglsn_kafka.remote_routes");
	bool found = false;

	foreach_row(route, rows)
		if (strcmp(spelling_of(route[0]), source) == 0)
			found |= sql("DELETE FROM pglsn_kafka.remote_routes WHERE source = $1 RETURNING 1",
						 route[0]) != NIL;
	return found;
}

static bool
is_about(const Problem *risk, const RemoteCatalog *catalog, const TableName *routed)
{
	foreach_ptr(const RemoteTable, table, risk->table ? catalog->tables : NIL)
		if (table->owner && strcmp(description_name(table->description), risk->table) == 0)
			return table_names_equal(&table->owner->description->table, routed);
	return false;
}

/* Raises any fatal risk, and warns of those that are about this table or one of its partitions. */
static void
report_risks(const List *risks, const RemoteCatalog *catalog, const TableName *routed)
{
	foreach_ptr(const Problem, risk, risks)
		if (problem_is_fatal(risk) || is_about(risk, catalog, routed))
			risks_report(risk);
}

/* The publication gets the table now, so that it has the rows that follow this call. */
static void
prepare_table(Visit *base, void *source)
{
	const RemoteVisit *visit = (RemoteVisit *) base;
	TableName name = remote_state_parse_name(source);
	RemoteCatalog *catalog = remote_catalog_read(visit->server, visit->rules, visit->state.tables);
	const RemoteTable *table = remote_catalog_find(catalog, name.schema, name.name);
	bool has_publication = publication_is_read_by(visit->plugin);
	bool is_listed;

	if (!table)
		PROBLEM_RAISE(NO_SUCH_REMOTE_TABLE, (char *) source);
	route_validate(table->description->route, table->description);
	report_risks(remote_catalog_risks(visit->rules, catalog, !has_publication), catalog, &name);

	/* Without the note, a successor would still send a listed table's rows, but drop another's. */
	is_listed = rules_list_takes(rules_match(visit->rules->patterns, name.schema, name.name),
								 table->description->columns, table->description->column_count);
	route_note_require(visit->server, visit->slot,
					   route_note_needed(visit->rules, visit->server, catalog, visit->plugin),
					   &name, is_listed ? WARNING : ERROR);
	if (!has_publication || !OidIsValid(catalog->publication.oid))
		return;
	if (publication_complete(visit->rules, visit->server, catalog))
		catalog = remote_catalog_read(visit->server, visit->rules, visit->state.tables);
	report_risks(publication_risks(visit->rules, visit->server, catalog), catalog, &name);
}

SQL_FUNCTION(pglsn_kafka_add_remote_route)
{
	char *source = spelling_of(argument_text(fcinfo, 0, F_TEXTOUT));
	const char *format = argument_text(fcinfo, 8, F_TEXTOUT);

	if (PG_ARGISNULL(1) || PG_ARGISNULL(2))
		PROBLEM_RAISE(ROUTE_INCOMPLETE);
	delete_route(source);
	format = sql_value(
		sql("INSERT INTO pglsn_kafka.remote_routes VALUES ($1, $2, $3, $4, $5, "
			"$6::jsonb, $7, $8, nullif(lower(trim($9)), 'raw'), $10) RETURNING format",
			source, argument_text(fcinfo, 1, F_TEXTOUT), argument_text(fcinfo, 2, F_NAMEOUT),
			argument_text(fcinfo, 3, F_NAMEOUT), argument_text(fcinfo, 4, F_NAMEOUT),
			argument_text(fcinfo, 5, F_JSONB_OUT), argument_text(fcinfo, 6, F_NAMEOUT),
			argument_text(fcinfo, 7, F_NAMEOUT), format, argument_text(fcinfo, 9, F_TEXTOUT)));
	remote_visit_run(prepare_table, source);
	if (format)
		settings_warn_without_registry();

	/* Or it might read past a row that is inserted the moment that this commits. */
	requests_hold_relay(MyDatabaseId);
	PG_RETURN_VOID();
}

SQL_FUNCTION(pglsn_kafka_drop_remote_route)
{
	const char *source = spelling_of(argument_text(fcinfo, 0, F_TEXTOUT));

	if (!delete_route(source))
		PROBLEM_RAISE(NO_REMOTE_ROUTE, source);
	requests_hold_relay(MyDatabaseId);
	PG_RETURN_VOID();
}

/* Routes also change by plain SQL, which is how a dump restores them. That needs no connection. */
SQL_FUNCTION(pglsn_kafka_on_remote_route_change)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		RelationGetRelid(trigger->tg_relation) != sql_own_table("remote_routes"))
		return PointerGetDatum(NULL);
	(void) remote_state_routes();
	requests_after_commit(AFTER_COMMIT_RESTART);
	return PointerGetDatum(NULL);
}
