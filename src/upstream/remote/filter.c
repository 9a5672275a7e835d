#include "postgres.h"

#include "table/rules.h"
#include "table/stored_json.h"
#include "upstream/remote/doubt.h"
#include "upstream/remote/filter.h"
#include "upstream/remote/link.h"
#include "server/sql.h"
#include "upstream/remote/publication.h"

static List *
names_left_out(void)
{
	return remote_link->state.left_out ? table_list_parse(remote_link->state.left_out) : NIL;
}

static void
want(TableFilter *interest, char *schema, char *name)
{
	interest_add_name(interest, schema, name);
	if (schema && names_find(interest->schemas, schema) < 0)
		interest->schemas = lappend(interest->schemas, schema);
}

void
remote_filter_add_interest(TableFilter *interest)
{
	List *names = remote_rules_names(remote_link->rules);
	List *doubted = remote_doubt_tables(remote_link->rules, &remote_link->state);
	List *left_out = names_left_out();
	ListCell *cell;

	interest->publication = remote_link->rules->publication;
	interest->message_prefixes = list_make1(EXTENSION_NAME ".nothing");
	if (publication_is_read_by(remote_link->plugin))
		return;
	foreach(cell, names)
		want(interest, ((TablePattern *) lfirst(cell))->schema,
			 ((TablePattern *) lfirst(cell))->table);
	foreach(cell, remote_link->state.tables)
		want(interest, ((KnownTable *) lfirst(cell))->description->table.schema,
			 ((KnownTable *) lfirst(cell))->description->table.name);
	foreach(cell, doubted)
		want(interest, ((TableName *) lfirst(cell))->schema, ((TableName *) lfirst(cell))->name);
	foreach(cell, left_out)
	{
		const TablePattern *name = lfirst(cell);
		TableName *table = palloc(sizeof(TableName));

		*table = (TableName){InvalidOid, name->schema, name->table};
		interest->bystanders = lappend(interest->bystanders, table);
	}
}

/*
 * A table that has the payload's column may become a partition, or take a relayed table's name. Any
 * partition may be one of a table in doubt.
 */
static List *
find_busy_tables(const List *schemas)
{
	List *payloads = list_make1(STANDARD_PAYLOAD), *names = NIL, *rows;
	StringInfoData json;
	ListCell *cell;

	foreach(cell, remote_link->rules->routed)
		payloads = lappend(payloads, ((Description *) lfirst(cell))->route->columns[ROLE_PAYLOAD]);
	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	stored_json_print_names(&json, "schemas", schemas);
	stored_json_print_names(&json, "payloads", payloads);
	appendStringInfoChar(&json, '}');
	rows = connection_query(
		remote_link_take(remote_link)->sql,
		"SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
		"WHERE $1::jsonb->'schemas' ? nspname AND relkind IN ('r', 'm') AND NOT EXISTS (SELECT "
		"  FROM pg_attribute WHERE attrelid = c.oid AND $1::jsonb->'payloads' ? attname) "
		"AND NOT (relispartition AND $2::bool) "
		"ORDER BY pg_stat_get_tuples_inserted(c.oid) DESC, relpages DESC LIMIT " MOST_BYSTANDERS,
		json.data, BOOL_TEXT(remote_doubt_tables(remote_link->rules, &remote_link->state) != NIL));
	foreach(cell, rows)
	{
		TablePattern *name = palloc(sizeof(TablePattern));

		*name = (TablePattern){((char **) lfirst(cell))[0], ((char **) lfirst(cell))[1]};
		names = lappend(names, name);
	}
	return names;
}

static bool
is_relayed(const TableName *name)
{
	ListCell *cell;

	foreach(cell, remote_link->state.tables)
		if (table_names_equal(&((KnownTable *) lfirst(cell))->description->table, name))
			return true;
	return remote_rules_has_name(remote_link->rules, name);
}

char *
remote_filter_left_out(bool anew)
{
	TableFilter interest = {0};
	List *names;
	ListCell *cell;

	remote_filter_add_interest(&interest);
	names = !interest.schemas ? NIL : anew ? find_busy_tables(interest.schemas) : names_left_out();
	foreach(cell, names)
	{
		const TablePattern *name = lfirst(cell);

		if (is_relayed(&(TableName){InvalidOid, name->schema, name->table}))
			names = foreach_delete_current(names, cell);
	}
	return remote_rules_print_names(names);
}

bool
remote_filter_took(const RemoteTable *table, const List *names)
{
	const TableName *name = &table->description->table;
	bool schema_was_taken = remote_state_covers(&remote_link->state, name->schema);
	ListCell *cell;

	foreach(cell, names)
	{
		const char *schema = ((const TablePattern *) lfirst(cell))->schema;

		schema_was_taken |= schema && strcmp(schema, name->schema) == 0;
	}
	return rules_match(names, name->schema, name->name) ||
		   (schema_was_taken && !rules_match(names_left_out(), name->schema, name->name));
}
