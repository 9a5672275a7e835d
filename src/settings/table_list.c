#include "postgres.h"

#include "parser/scansup.h"

#include "server/row.h"
#include "settings/table_list.h"

static void
truncate_part(char *name)
{
	if (name)
		truncate_identifier(name, (int) strlen(name), false);
}

List *
table_list_parse(const char *text)
{
	List *patterns;
	ListCell *cell;

	problem_raise("tables", syntax_tables(text, &patterns));
	foreach(cell, patterns)
	{
		TablePattern *pattern = lfirst(cell);

		truncate_part(pattern->schema);
		truncate_part(pattern->table);
	}
	return patterns;
}

/* pg_repack inserts all of a table's rows into one of this name. */
static bool
is_working_copy(const char *schema, const char *table)
{
	const size_t prefix = strlen("table_");

	return strcmp(schema, "repack") == 0 && strncmp(table, "table_", prefix) == 0 &&
		   strspn(table + prefix, "0123456789") == strlen(table + prefix);
}

TableMatch
table_list_match(const List *patterns, const char *schema, const char *table)
{
	TableMatch match = TABLE_MATCH_NONE;
	ListCell *cell;

	if (strcmp(schema, EXTENSION_NAME) == 0)
		return TABLE_MATCH_NONE;
	foreach(cell, patterns)
	{
		const TablePattern *pattern = lfirst(cell);

		if ((pattern->schema && strcmp(pattern->schema, schema) != 0) ||
			(pattern->table && strcmp(pattern->table, table) != 0))
			continue;
		if (pattern->schema && pattern->table)
			return TABLE_MATCH_LITERAL;
		if (!is_working_copy(schema, table))
			match = TABLE_MATCH_WILDCARD;
	}
	return match;
}
