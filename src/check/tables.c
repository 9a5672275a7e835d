/*
 * The parts of check() that look at the outbox tables, with a row for each name and each route. It
 * reads only the catalogs and our own tables, so it does not wait for a lock on any of them.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "store/captures.h"
#include "ddl/drift.h"
#include "catalog/risks.h"
#include "table/rules.h"
#include "store/sources.h"
#include "catalog/spelling.h"
#include "check/check.h"
#include "settings/table_list.h"

typedef struct Outbox
{
	const char *oid;
	const char *name; /* qualified and quoted */
	bool routed;
} Outbox;

/* Whatever has the name, or for a wildcard the tables worth putting to the rules. */
#define CANDIDATES_QUERY                                                                           \
	"SELECT c.oid, c.oid::regclass, c.oid IN (SELECT source FROM pglsn_kafka.routes), "            \
	"n.nspname, c.relname "                                                                        \
	"FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace "                         \
	"WHERE coalesce(n.nspname = $1, true) AND coalesce(c.relname = $2, true) "                     \
	"AND n.nspname <> 'pglsn_kafka' AND ($1 || $2 IS NOT NULL OR (c.relkind IN ('r', 'p') "        \
	"AND c.relpersistence <> 't' AND NOT ($2 IS NULL AND c.relispartition) "                       \
	"AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid "                                 \
	"AND attname = '" STANDARD_PAYLOAD "'))) ORDER BY n.nspname, c.relname"

/* The table or a partition whose rows never reach this server's WAL. */
#define UNLOGGED_QUERY                                                                             \
	"WITH RECURSIVE tree(oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits "          \
	"JOIN tree ON inhparent = tree.oid JOIN pg_class AS c ON c.oid = inhrelid "                    \
	"WHERE c.relispartition) "                                                                     \
	"SELECT oid::regclass, relkind FROM tree JOIN pg_class USING (oid) "                           \
	"WHERE relkind = 'f' OR (relkind = 'r' AND relpersistence <> 'p') ORDER BY oid"

#define MISSING_ROUTE_COLUMN_QUERY                                                                 \
	"SELECT wanted FROM pglsn_kafka.routes, LATERAL ("                                             \
	"SELECT unnest(ARRAY[payload_column, key_column, headers_column, partition_column, "           \
	"timestamp_column]::text[]) UNION ALL SELECT value FROM jsonb_each_text(header_columns) "      \
	"UNION ALL SELECT (regexp_matches(topic, '\\$\\{([^}]*)\\}', 'g'))[1]) AS w(wanted) "          \
	"WHERE source = $1::oid AND wanted IS NOT NULL AND NOT EXISTS (SELECT FROM pg_attribute "      \
	"WHERE attrelid = source AND attname::text = wanted COLLATE \"C\")"

#define NAME_TAKERS_QUERY                                                                                 \
	"SELECT c.oid::regclass FROM pglsn_kafka.vacant_routes JOIN pg_namespace n ON nspname = schema_name " \
	"JOIN pg_class c ON relnamespace = n.oid AND relname = table_name "                                   \
	"WHERE relkind IN ('r', 'p', 'v') AND (relkind = 'v') = (route ? 'of_view') ORDER BY 1"

/* A relation that cannot be described, such as a temporary table, counts as one without columns. */
static const Description *
describe(const char *oid)
{
	static const Description nothing;
	const Description *table = sources_describe(atooid(oid));

	return table ? table : &nothing;
}

static const char *
missing_column(const Outbox *outbox)
{
	const Description *table;

	if (outbox->routed)
		return check_value(MISSING_ROUTE_COLUMN_QUERY, outbox->oid);
	table = describe(outbox->oid);
	return rules_missing_column(table->columns, table->column_count);
}

static List *
find_matches(TablePattern *pattern)
{
	List *matches = NIL;

	foreach_row(row, sql(CANDIDATES_QUERY, pattern->schema, pattern->table))
	{
		const Description *table = describe(row[0]);
		TableMatch match = rules_match(list_make1(pattern), row[3], row[4]);

		if (rules_list_takes(match, table->columns, table->column_count))
			matches = lappend(matches, row);
	}
	return matches;
}

static bool
check_storage(Check *check, const Outbox *outbox)
{
	char kind = get_rel_relkind(atooid(outbox->oid));
	List *unlogged = sql(UNLOGGED_QUERY, outbox->oid);
	char **first = unlogged ? linitial(unlogged) : NULL;

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		check_error(check, "In pglsn_kafka.tables, name the table that the rows are inserted into.",
					"%s is not a table or an ordinary view", outbox->name);
	else if (first && first[1][0] == RELKIND_FOREIGN_TABLE)
		check_error(check, "Relay that partition from the server that holds it.",
					"%s is a foreign table, so its rows never reach the WAL", first[0]);
	else if (first)
		check_error(check, psprintf("ALTER TABLE %s SET LOGGED;", first[0]),
					"%s is unlogged, so its rows never reach the WAL", first[0]);
	else
		return true;
	return false;
}

static bool
uses_wal2json(const Check *check)
{
	return strcmp(check->plugin, settings_plugin_name(DECODER_WAL2JSON)) == 0;
}

/* Returns whether there are any. */
static bool
report_risks(Check *check, Oid oid)
{
	Description *table = sources_describe(oid);
	const Description *recorded = sources_recorded(oid);

	if (!table)
		return false;
	description_take_past(table, recorded);
	return check_risks(
		check, risks_of_table(table,
							  table->route ? table->route
										   : route_standard(table->columns, table->column_count),
							  false));
}

static bool
check_view(Check *check, const Description *view)
{
	const char *name = description_name(view);

	if (view->query->problem)
		check_error(check, view->query->hint, "view %s is not relayed because %s", name,
					view->query->problem);
	else if (!sources_recorded(view->table.oid))
		check_error(check, "SELECT pglsn_kafka.restart(); -- then backfill() its rows",
					"view %s is not relayed yet", name);
	else if (!sources_view_route(view, table_list_parse(check->settings->tables)))
		check_risks(check, list_make1(PROBLEM(VIEW_PASSED_OVER, name)));
	else
		return check_storage(check, &(Outbox){OID_TEXT(view->query->table), name, false});
	return false;
}

static void
check_outbox(Check *check, char **row)
{
	Outbox outbox = {.oid = row[0], .name = row[1], .routed = row[2][0] == 't'};
	const Description *source = describe(outbox.oid);
	const char *missing;

	if (!(source->query ? check_view(check, source) : check_storage(check, &outbox)))
		return;
	missing = missing_column(&outbox);
	if (!missing && report_risks(check, atooid(outbox.oid)))
		return;
	if (!missing)
		check_ok(check, "%s is relayed%s", outbox.name, outbox.routed ? " by its route" : "");
	else if (outbox.routed)
		check_error(check,
					psprintf("SELECT pglsn_kafka.drop_route(%s); -- then add_route() with the "
							 "columns that it has now",
							 quote_literal_cstr(outbox.name)),
					"%s has no column \"%s\", which its route needs", outbox.name, missing);
	else
		check_error(check,
					psprintf("ALTER TABLE %s ADD COLUMN %s text; -- or name its own columns with "
							 "pglsn_kafka.add_route()",
							 outbox.name, missing),
					"%s has no column \"%s\"", outbox.name, missing);
}

static void
report_no_match(Check *check, const TablePattern *pattern)
{
	const char *name = psprintf("%s.%s", pattern->schema ? quote_identifier(pattern->schema) : "*",
								pattern->table ? quote_identifier(pattern->table) : "*");
	const char *similar;

	if (rules_strength(pattern) == TABLE_MATCH_WILDCARD)
	{
		check_warning(check, "Create such a table, or correct pglsn_kafka.tables.",
					  "%s matches no table with the columns topic and payload", name);
		return;
	}

	similar = spelling_nearest_table(pattern->schema, pattern->table);
	check_warning(check,
				  similar ? psprintf("Did you mean %s in pglsn_kafka.tables?", similar)
						  : psprintf("CREATE TABLE %s (id bigserial PRIMARY KEY, "
									 "topic text NOT NULL, payload json);",
									 name),
				  "table %s does not exist", name);
}

/* Skips the tables in `seen`, and returns it with these added. */
static List *
check_outboxes(Check *check, const List *rows, List *seen)
{
	foreach_row(row, rows)
	{
		if (list_member_oid(seen, atooid(row[0])))
			continue;
		seen = lappend_oid(seen, atooid(row[0]));
		check_outbox(check, row);
	}
	return seen;
}

static void
check_vacant_routes(Check *check)
{
	foreach_row(row, sql(NAME_TAKERS_QUERY))
		check_warning(
			check,
			"Give it a route with pglsn_kafka.add_route() and backfill() its rows, or delete "
			"the name from pglsn_kafka.vacant_routes.",
			"%s has the name of one that was relayed, but lacks a column of that route", row[0]);
}

void
check_tables(Check *check)
{
	List *patterns = table_list_parse(check->settings->tables);
	List *routes = sql("SELECT source::oid, source, true FROM pglsn_kafka.routes ORDER BY 1");
	List *seen = NIL;

	foreach_ptr(TablePattern, pattern, patterns)
	{
		List *matches = find_matches(pattern);

		if (matches == NIL)
			report_no_match(check, pattern);
		seen = check_outboxes(check, matches, seen);
	}
	check_outboxes(check, routes, seen);
	check_vacant_routes(check);
	if (patterns == NIL && routes == NIL && captures_list())
		check_ok(check, "no outbox is configured");
	else if (patterns == NIL && routes == NIL)
		check_warning(check, "ALTER SYSTEM SET pglsn_kafka.tables = 'queue.events';" THEN_RELOAD,
					  "no table or route is configured, so only send() makes events");
}

void
check_recorded_tables(Check *check)
{
	const Problem *problem =
		drift_find(table_list_parse(check->settings->tables), uses_wal2json(check)).problem;
	const char *disabled =
		check_value("SELECT evtname FROM pg_event_trigger WHERE evtenabled <> 'A' "
					"AND starts_with(evtname, 'pglsn_kafka_') ORDER BY 1");

	if (problem)
		check_error(check, problem->hint, "%s", problem->message);
	else if (disabled)
		check_warning(
			check, psprintf("ALTER EVENT TRIGGER %s ENABLE ALWAYS;", quote_identifier(disabled)),
			"event trigger %s does not always fire, so DDL on an outbox may block the relay",
			disabled);
	else
		check_ok(check, "the relay's record of its tables agrees with the catalog");
}
