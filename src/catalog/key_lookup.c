/*
 * The LIMIT keeps the planner from making a join of the subquery, for which it might read the whole
 * table. So each key costs one descent of the index:
 *
 *   SELECT found.*, (wanted.n - 1)::int4
 *   FROM ROWS FROM (unnest($1), unnest($2)) WITH ORDINALITY wanted (k1, k2, n),
 *        LATERAL (SELECT ... FROM t own WHERE own.a = wanted.k1::int4 AND own.b = wanted.k2::date
 *                 LIMIT 100) found
 *   ORDER BY wanted.n
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "catalog/key_lookup.h"

/* Several rows can equal a key that is not unique. */
#define MOST_CANDIDATES 100

/* Of one column's texts. */
static char *
array_of(const List *keys, int column, bool *has_null)
{
	StringInfoData array;

	initStringInfo(&array);
	foreach_ptr(const List, key, keys)
	{
		const char *text = column < list_length(key) ? list_nth(key, column) : NULL;

		appendStringInfoString(&array, array.len ? "," : "{");
		appendStringInfoString(&array, text ? "\"" : "NULL");
		*has_null |= !text;
		for (const char *at = text; at && *at; appendStringInfoChar(&array, *at++))
			if (*at == '"' || *at == '\\')
				appendStringInfoChar(&array, '\\');
		if (text)
			appendStringInfoChar(&array, '"');
	}
	appendStringInfoChar(&array, '}');
	return array.data;
}

static void
append_comparison(StringInfo query, Oid table, const char *name, int number, bool has_null)
{
	const char *own = psprintf("own.%s", quote_identifier(name));
	const char *wanted = psprintf("wanted.k%d", number);
	Oid type = get_atttype(table, get_attnum(table, name));
	Oid base = OidIsValid(type) ? getBaseType(type) : TEXTOID;
	Oid equality = lookup_type_cache(base, TYPECACHE_EQ_OPR)->eq_opr;
	const char *cast =
		format_type_extended(base, -1, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);

	appendStringInfoString(query, number == 1 ? " WHERE (" : " AND (");
	if (OidIsValid(equality))
		generate_operator_clause(query, psprintf("%s::%s", own, cast), base, equality,
								 psprintf("%s::%s", wanted, cast), base);
	else
		appendStringInfo(query, "%s::text = %s", own, wanted);
	if (has_null)
		appendStringInfo(query, " OR %s IS NULL AND %s IS NULL", own, wanted);
	appendStringInfoChar(query, ')');
}

char *
key_lookup_query(const Description *table, const char *select_list, const List *keys, List **arrays)
{
	const List *columns = table->capture->key;
	Oid oid = table->table.oid;
	StringInfoData query;

	*arrays = NIL;
	initStringInfo(&query);
	appendStringInfoString(&query, "SELECT found.*, (wanted.n - 1)::int4 FROM ROWS FROM (");
	for (int i = 1; i <= list_length(columns); i++)
		appendStringInfo(&query, "%sunnest($%d)", i > 1 ? ", " : "", i);
	appendStringInfoString(&query, ") WITH ORDINALITY wanted (");
	for (int i = 1; i <= list_length(columns); i++)
		appendStringInfo(&query, "k%d, ", i);
	appendStringInfo(&query, "n), LATERAL (SELECT %s FROM %s%s own", select_list,
					 get_rel_relkind(oid) == RELKIND_RELATION ? "ONLY " : "",
					 description_name(table));
	for (int i = 0; i < list_length(columns); i++)
	{
		bool has_null = false;

		*arrays = lappend(*arrays, array_of(keys, i, &has_null));
		append_comparison(&query, oid, list_nth(columns, i), i + 1, has_null);
	}
	appendStringInfo(&query, " LIMIT %d) found ORDER BY wanted.n", MOST_CANDIDATES);
	return query.data;
}
