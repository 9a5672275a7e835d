/*
 * For callers inside the server, which want an error for malformed text, and names that are cut to
 * 63 bytes as the catalog's are. syntax.c does the parsing.
 */
#include "postgres.h"

#include "parser/scansup.h"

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

	setting_problem_raise("tables", syntax_tables(text, &patterns));
	foreach_ptr(TablePattern, pattern, patterns)
	{
		truncate_part(pattern->schema);
		truncate_part(pattern->table);
	}
	return patterns;
}
