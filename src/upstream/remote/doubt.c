/*
 * Doubts are made by a survey of the catalog when a slot is taken over, and stored with the link's
 * state. The table history has every row that it would pass over checked against them.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/risks.h"
#include "table/rules.h"
#include "upstream/remote/doubt.h"
#include "upstream/remote/link.h"
#include "server/sql.h"
#include "upstream/remote/publication.h"
#include "upstream/remote/route_note.h"
#include "server/problem.h"

#define MOST_NAMES_SHOWN 10

/*
 * $1 is the publication, or NULL for wal2json, $2 whether the slot is adopted, and $3 whether it
 * also gives whole schemas. A partition is left to the table above, unless the publication names
 * it.
 */
static const char *const survey_query =
	"WITH p AS (SELECT oid, puballtables, obj_description(oid, 'pg_publication') = "
	"  '" PUBLICATION_MARK "' AS is_ours FROM pg_publication WHERE pubname = $1) "
	"SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
	"LEFT JOIN p ON true WHERE relkind IN ('r', 'p') AND relpersistence = 'p' "
	"AND nspname NOT IN ('pg_catalog', 'information_schema', '" EXTENSION_NAME "') AND CASE "
	"  WHEN EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid) "
	"    THEN $2::bool OR is_ours "
	"  WHEN relispartition OR NOT $3::bool THEN false "
	"  ELSE is_ours AND puballtables OR EXISTS (SELECT FROM pg_attribute "
	"    WHERE attrelid = c.oid AND attname = '" STANDARD_PAYLOAD "') END "
	"ORDER BY 2, 3";

/* The table with OID $1 or else the name $2.$3, and those above it. No row if it is gone. */
static const char *const lineage_query =
	"WITH RECURSIVE lineage (oid) AS ("
	"  SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
	"  WHERE c.oid = $1::oid OR $1::oid = 0 AND nspname = $2 AND relname = $3 "
	"  UNION SELECT inhparent FROM lineage JOIN pg_inherits ON inhrelid = lineage.oid "
	"  JOIN pg_class c ON c.oid = inhrelid WHERE relispartition) "
	"TABLE lineage";

static Doubt *
add_doubt(RemoteLink *link, TableName table)
{
	Doubt *doubt = palloc(sizeof(Doubt));

	*doubt = (Doubt){table, DOUBT_OPEN, false};
	link->state.doubts = lappend(link->state.doubts, doubt);
	return doubt;
}

static const char *
publication_in_use(RemoteLink *link)
{
	return publication_is_read_by(link->plugin) ? link->rules->publication : NULL;
}

static bool
gives_whole_schemas(RemoteLink *link)
{
	return publication_gives_whole_schemas(link->rules, remote_link_take(link), link->plugin);
}

void
remote_doubt_end_for_relayed(RemoteLink *link, const RemoteCatalog *catalog)
{
	foreach_ptr(Doubt, doubt, link->state.doubts)
	{
		const RemoteTable *table = remote_catalog_find_oid(catalog, doubt->table.oid);
		const Route *route = table && table->owner
								 ? table->description->route
								 : rules_take(link->rules, &doubt->table, NULL, 0);

		if (route && !(route->automatic && doubt->had_route))
			doubt->status = DOUBT_ENDED;
	}
}

void
remote_doubt_accept_held(RemoteLink *link)
{
	foreach_ptr(Doubt, doubt, link->state.doubts)
		if (doubt->status == DOUBT_HELD)
			doubt->status = DOUBT_ENDED;
}

/* A wildcard in pglsn_kafka.unrelayed_tables does not cover a table that is known to be routed. */
static bool
is_open(const TableRules *rules, const Doubt *doubt)
{
	TableMatch unrelayed = rules_match(rules->unrelayed, doubt->table.schema, doubt->table.name);

	return doubt->status != DOUBT_ENDED &&
		   (doubt->had_route ? unrelayed != TABLE_MATCH_LITERAL : unrelayed == TABLE_MATCH_NONE);
}

List *
remote_doubt_tables(const TableRules *rules, const RemoteState *state)
{
	List *tables = NIL;

	foreach_ptr(Doubt, doubt, state->doubts)
		if (is_open(rules, doubt))
			tables = lappend(tables, &doubt->table);
	return tables;
}

/* The doubt about this table or one above it, and an open one if there are several; or NULL. */
static Doubt *
find_doubt(RemoteLink *link, const TableName *table, const List *lineage)
{
	Doubt *found = NULL;

	foreach_ptr(Doubt, doubt, link->state.doubts)
		if ((list_member_oid(lineage, doubt->table.oid) ||
			 table_names_equal(table, &doubt->table) ||
			 (OidIsValid(table->oid) && table->oid == doubt->table.oid)) &&
			(!found || !is_open(link->rules, found)))
			found = doubt;
	return found;
}

static List *
lineage_of(RemoteLink *link, const TableName *table)
{
	return sql_oids(connection_query(remote_link_take(link)->sql, lineage_query,
									 OID_TEXT(table->oid), table->schema, table->name));
}

/* A restored folder may have ended a doubt about a table that was routed afterwards. */
static Doubt *
open_doubt(RemoteLink *link, TableName table)
{
	Doubt *doubt = find_doubt(link, &table, NIL);

	if (!doubt)
		return add_doubt(link, table);
	doubt->status = DOUBT_OPEN;
	return doubt;
}

static void
doubt_noted_tables(RemoteLink *link)
{
	List *names = table_list_parse(route_note_read(remote_link_take(link), link->slot));

	foreach_ptr(const TablePattern, name, names)
	{
		TableName table = {InvalidOid, name->schema, name->table};
		List *lineage;

		if (rules_strength(name) != TABLE_MATCH_LITERAL)
			continue;
		if ((lineage = lineage_of(link, &table)))
			table.oid = linitial_oid(lineage);
		open_doubt(link, table)->had_route = true;
	}
}

void
remote_doubt_survey(RemoteLink *link, bool is_adopted)
{
	const char *publication = publication_in_use(link);
	List *rows =
		connection_query(remote_link_take(link)->sql, survey_query, publication,
						 BOOL_TEXT(is_adopted), BOOL_TEXT(is_adopted && gives_whole_schemas(link)));

	foreach_row(row, rows)
		open_doubt(link, (TableName){atooid(row[0]), row[1], row[2]});
	doubt_noted_tables(link);
	link->state.adopted_lsn =
		is_adopted ? remote_link_read_status(link)->wal_inserted : InvalidXLogRecPtr;
}

static NORETURN void
hold_at(RemoteLink *link, Doubt *doubt)
{
	char *name = quote_qualified_identifier(doubt->table.schema, doubt->table.name);
	bool had_route = doubt->had_route;

	doubt->status = DOUBT_HELD;
	remote_link_commit_state(link);
	if (had_route)
		PROBLEM_RAISE(ROUTE_LOST, link->slot, name);
	PROBLEM_RAISE(TABLE_IN_DOUBT, link->slot, name);
}

/*
 * The survey saw the catalog as it was at the end of the backlog. A table may have been dropped,
 * renamed or taken out of the publication before that, and then only its row can tell.
 */
static bool
escaped_survey(RemoteLink *link, const RowShape *shape, const Doubt *found)
{
	const TableName *table = shape->lineage;

	if (sighting_find(link->state.tables, table->oid))
		return !found || !table_names_equal(table, &found->table);
	return !found && strcmp(table->schema, EXTENSION_NAME) != 0 &&
		   (columns_find(shape->columns, shape->column_count, STANDARD_PAYLOAD) >= 0 ||
			!gives_whole_schemas(link));
}

void
remote_doubt_check(RemoteLink *link, const RowShape *shape, XLogRecPtr commit_lsn)
{
	const TableName *table = shape->lineage;
	bool may_have_escaped = commit_lsn < link->state.adopted_lsn &&
							!rules_match(link->rules->unrelayed, table->schema, table->name);
	Doubt *doubt;

	if (!may_have_escaped && !remote_doubt_tables(link->rules, &link->state))
		return;
	doubt = find_doubt(link, table, lineage_of(link, table));
	if (may_have_escaped && escaped_survey(link, shape, doubt))
		doubt = add_doubt(link, (TableName){InvalidOid, table->schema, table->name});
	if (doubt && is_open(link->rules, doubt))
		hold_at(link, doubt);
}

/* A list of TablePattern. */
static List *
lost_routes(RemoteLink *link)
{
	List *names = NIL;

	foreach_ptr(const Doubt, doubt, link->state.doubts)
		if (doubt->had_route && is_open(link->rules, doubt))
			names = rules_add_name(names, &doubt->table);
	return names;
}

void
remote_doubt_check_listed(RemoteLink *link, const RowShape *shape)
{
	Doubt *doubt = lost_routes(link)
					   ? find_doubt(link, shape->lineage, lineage_of(link, shape->lineage))
					   : NULL;

	if (doubt && doubt->had_route && is_open(link->rules, doubt))
		hold_at(link, doubt);
}

List *
remote_doubt_note_routes(RemoteLink *link, const RemoteCatalog *catalog)
{
	const Remote *server = remote_link_take(link);
	List *wanted = route_note_wanted(link->rules, server, catalog, link->plugin);
	List *needed = route_note_needed(link->rules, server, catalog, link->plugin);

	route_note_write(server, link->slot, rules_print_names(list_concat(lost_routes(link), wanted)));
	return route_note_risks(server, link->slot, needed);
}

List *
remote_doubt_risks(const TableRules *rules, const RemoteState *state)
{
	List *tables = remote_doubt_tables(rules, state);
	StringInfoData names;

	if (!tables)
		return NIL;
	initStringInfo(&names);
	for (int i = 0; i < Min(list_length(tables), MOST_NAMES_SHOWN); i++)
	{
		const TableName *table = list_nth(tables, i);

		appendStringInfo(&names, "%s%s", i ? ", " : "",
						 quote_qualified_identifier(table->schema, table->name));
	}
	if (list_length(tables) > MOST_NAMES_SHOWN)
		appendStringInfo(&names, " and %d more", list_length(tables) - MOST_NAMES_SHOWN);
	return lappend(NIL, PROBLEM(NEXT_ROW_IN_DOUBT, names.data));
}
