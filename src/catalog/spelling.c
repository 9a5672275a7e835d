/*
 * Finds the table that a misspelt name probably meant, by edit distance. It is for the hint when a
 * listed table does not exist.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/varlena.h"

#include "catalog/spelling.h"
#include "server/sql.h"

#define MOST_EDITS 3

/* Case does not count, since leaving out the quotes around a name is a common mistake. */
static int
distance(const char *a, const char *b)
{
	return varstr_levenshtein(asc_tolower(a, strlen(a)), (int) strlen(a), asc_tolower(b, strlen(b)),
							  (int) strlen(b), 1, 1, 1, true);
}

char *
spelling_nearest_table(const char *schema, const char *table)
{
	int allowed = Min(((int) strlen(table) + 1) / 3, MOST_EDITS);
	int least = INT_MAX;
	char **nearest = NULL;

	foreach_row(row, sql("SELECT nspname, relname FROM pg_class c "
						 "JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') "
						 "AND nspname !~ '^(pg_|information_schema$|pglsn_kafka$)' ORDER BY c.oid"))
	{
		int edits = distance(table, row[1]);

		/* The wrong schema adds to the distance, but by two at most: it may have been left out. */
		if (edits <= allowed && (edits += Min(distance(schema, row[0]), 2)) < least)
		{
			least = edits;
			nearest = row;
		}
	}
	return nearest ? quote_qualified_identifier(nearest[0], nearest[1]) : NULL;
}
