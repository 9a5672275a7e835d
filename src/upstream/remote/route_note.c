/*
 * A comment on a publication is the one place on a managed server where a role with few rights can
 * keep a line of text without making a table.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/risks.h"
#include "table/rules.h"
#include "server/sql.h"
#include "upstream/remote/publication.h"
#include "upstream/remote/route_note.h"

#define SUFFIX "_routes"
#define OPENING "Made by pglsn_kafka, whose relay has routes for: "

static char *
publication_name(const char *slot)
{
	return psprintf("%.*s" SUFFIX, (int) (NAMEDATALEN - sizeof(SUFFIX)), slot);
}

/* Only the relay's role and the database's owner count, so nobody else can make the relay hold. */
const char *
route_note_read(const Remote *remote, const char *slot)
{
	List *rows = connection_query(
		remote->sql,
		"SELECT note FROM pg_publication p, obj_description(p.oid, 'pg_publication') AS note "
		"WHERE pubname = $1 AND starts_with(note, $2) AND (pg_has_role(pubowner, 'USAGE') "
		"OR pg_has_role(pubowner, (SELECT datdba FROM pg_database "
		"  WHERE datname = current_database()), 'USAGE'))",
		publication_name(slot), OPENING);

	return rows ? sql_value(rows) + strlen(OPENING) : "";
}

static bool
may_create(const Remote *remote, const char *name)
{
	return connection_query(remote->sql,
							"SELECT WHERE has_database_privilege(current_database(), 'CREATE') "
							"AND NOT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)",
							name) != NIL;
}

/* A server that refuses the note, perhaps by an event trigger, does not stop the relay. */
static void
run_together(Connection *connection, const char *first, const char *second)
{
	bool is_done;

	connection_query(connection, "BEGIN");
	connection_query(connection, "SET LOCAL lock_timeout = '5s'");
	is_done = connection_try(connection, first) && (!second || connection_try(connection, second));
	connection_query(connection, is_done ? "COMMIT" : "ROLLBACK");
}

static char *
creation(const char *slot)
{
	return psprintf("CREATE PUBLICATION %s WITH (publish = '')",
					quote_identifier(publication_name(slot)));
}

static char *
comment(const char *slot, const char *names)
{
	return psprintf("COMMENT ON PUBLICATION %s IS %s", quote_identifier(publication_name(slot)),
					quote_literal_cstr(psprintf(OPENING "%s", names)));
}

void
route_note_write(const Remote *remote, const char *slot, const char *names)
{
	const char *present = route_note_read(remote, slot);
	const char *name = quote_identifier(publication_name(slot));

	if (remote->is_standby || strcmp(present, names) == 0)
		return;
	if (!names[0])
		run_together(remote->sql, psprintf("DROP PUBLICATION %s", name), NULL);
	else if (present[0])
		run_together(remote->sql, comment(slot, names), NULL);
	else if (may_create(remote, publication_name(slot)))
		run_together(remote->sql, creation(slot), comment(slot, names));
}

/* `table` is NULL if no table has the name now. */
static List *
add_if_needed(List *names, const TableRules *rules, const TableName *name, const RemoteTable *table,
			  bool has_whole_schemas)
{
	const RowColumn *columns = table ? table->description->columns : NULL;
	int count = table ? table->description->column_count : 0;
	TableMatch match = rules_match(rules->patterns, name->schema, name->name);

	if (!rules_list_takes(match, columns, count) &&
		!(has_whole_schemas && columns_find(columns, count, STANDARD_PAYLOAD) < 0))
		return names;
	return rules_add_name(names, name);
}

List *
route_note_wanted(const TableRules *rules, const Remote *remote, const RemoteCatalog *catalog,
				  const char *plugin)
{
	bool has_whole_schemas =
		rules->routed && publication_gives_whole_schemas(rules, remote, plugin);
	List *names = NIL;

	foreach_ptr(const Description, table, rules->routed)
	{
		const TableName *name = &table->table;

		names = add_if_needed(names, rules, name,
							  remote_catalog_find(catalog, name->schema, name->name),
							  has_whole_schemas);
	}

	/* A table that is renamed keeps its route, but its rows come under the new name. */
	foreach_ptr(const RemoteTable, table, catalog->tables)
	{
		const TableName *name = &table->description->table;

		if (table->owner == table && !table_names_equal(name, &table->listed_as) &&
			rules_route_of(rules, &table->listed_as))
			names = add_if_needed(names, rules, name, table, has_whole_schemas);
	}
	return names;
}

List *
route_note_needed(const TableRules *rules, const Remote *remote, const RemoteCatalog *catalog,
				  const char *plugin)
{
	List *names = route_note_wanted(rules, remote, catalog, plugin);
	ListCell *cell;

	foreach(cell, names)
	{
		const TablePattern *name = lfirst(cell);
		const RemoteTable *table = remote_catalog_find(catalog, name->schema, name->table);

		if (table &&
			rules_match(rules->patterns, name->schema, name->table) == TABLE_MATCH_LITERAL &&
			rules_missing_column(table->description->columns, table->description->column_count))
			names = foreach_delete_current(names, cell);
	}
	return names;
}

static List *
lacking(const List *noted, const List *needed)
{
	List *names = NIL;

	foreach_ptr(TablePattern, name, needed)
		if (rules_match(noted, name->schema, name->table) != TABLE_MATCH_LITERAL)
			names = lappend(names, name);
	return names;
}

List *
route_note_risks(const Remote *remote, const char *slot, const List *needed)
{
	List *noted = needed ? table_list_parse(route_note_read(remote, slot)) : NIL;
	List *names = lacking(noted, needed);

	if (!names)
		return NIL;
	return lappend(
		NIL, problem_hint(PROBLEM(ROUTE_NOT_NOTED, rules_print_names(names)),
						  "On the remote server's primary, as the database's owner, run: %s%s;",
						  noted ? "" : psprintf("%s; ", creation(slot)),
						  comment(slot, rules_print_names(list_concat_copy(noted, names)))));
}

void
route_note_require(const Remote *remote, const char *slot, const List *needed,
				   const TableName *table, int level)
{
	List *noted, *risks;

	if (!rules_match(needed, table->schema, table->name))
		return;
	noted = table_list_parse(route_note_read(remote, slot));
	route_note_write(remote, slot,
					 rules_print_names(list_concat_copy(noted, lacking(noted, needed))));
	if ((risks = route_note_risks(remote, slot, needed)))
	{
		Problem *risk = linitial(risks);

		if (level == ERROR)
			risk->sqlstate = ERRCODE_FEATURE_NOT_SUPPORTED;
		problem_report(risk, level);
	}
}
