/*
 * The LIMIT keeps the planner from making a join of the subquery, for which it might read the whole
 * table. So each key costs one descent of the index:
 *
 *   SELECT found.*, (wanted.n - 1)::int4
 *   FROM ROWS FROM (unnest($1), unnest($2)) WITH ORDINALITY wanted (k1, k2, n),
 *        LATERAL (SELECT ... FROM t own
 *                 WHERE own.a = wanted.k1 AND own.b = wanted.k2 LIMIT 100) found
 *   ORDER BY wanted.n
 *
 * Only a type's input and output functions stand between a text and a value. A user's cast from or
 * to text may disagree with them. The query would then miss a live row, and its key get a delete.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "catalog/key_lookup.h"

/* Several rows can equal a key that is not unique. */
#define MOST_CANDIDATES 100

typedef struct KeyColumn
{
	Oid type;	  /* not a domain */
	Oid equality; /* invalid if the type has none */
	Oid item;	  /* the type of the items of its parameter: its own, or else text */
} KeyColumn;

/* There is no array of arrays, and unnest() would take a composite value apart. */
static KeyColumn
column_of(Oid table, const char *name)
{
	Oid own = get_atttype(table, get_attnum(table, name));
	Oid type = OidIsValid(own) ? getBaseType(own) : TEXTOID;
	Oid equality = lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr;
	bool is_item =
		OidIsValid(equality) && OidIsValid(get_array_type(type)) && !type_is_rowtype(type);

	return (KeyColumn){type, equality, is_item ? type : TEXTOID};
}

static char
delimiter_of(Oid type)
{
	int16 length;
	bool is_by_value;
	char alignment, delimiter;
	Oid parameter, input;

	get_type_io_data(type, IOFunc_input, &length, &is_by_value, &alignment, &delimiter, &parameter,
					 &input);
	return delimiter;
}

/* Of one column's texts. */
static char *
array_of(const List *keys, int column, char delimiter, bool *has_null)
{
	StringInfoData array;

	initStringInfo(&array);
	foreach_ptr(const List, key, keys)
	{
		const char *text = column < list_length(key) ? list_nth(key, column) : NULL;

		appendStringInfoChar(&array, array.len ? delimiter : '{');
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

/* json_to_record() gives a string to the input function, and concat() calls the output function. */
static void
append_comparison(StringInfo query, const KeyColumn *column, const char *name, int number,
				  bool has_null)
{
	const char *own = psprintf("own.%s", quote_identifier(name));
	const char *wanted = psprintf("wanted.k%d", number), *value = wanted;
	const char *type = format_type_extended(column->type, -1,
											FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);

	if (column->item != column->type)
		value = psprintf("(SELECT v FROM json_to_record(json_build_object('v', %s)) parsed (v %s))",
						 wanted, type);
	appendStringInfoString(query, number == 1 ? " WHERE (" : " AND (");
	if (OidIsValid(column->equality))
		generate_operator_clause(query, psprintf("%s::%s", own, type), column->type,
								 column->equality, value, column->type);
	else
		appendStringInfo(query, "concat(%s) = %s", own, wanted);
	if (has_null)
		appendStringInfo(query, " OR %s IS NULL AND %s IS NULL", own, wanted);
	appendStringInfoChar(query, ')');
}

char *
key_lookup_query(const Description *table, const char *select_list, const List *keys, List **types,
				 List **arrays)
{
	const List *columns = table->capture->key;
	Oid oid = table->table.oid;
	StringInfoData query;

	*types = *arrays = NIL;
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
		KeyColumn column = column_of(oid, list_nth(columns, i));
		bool has_null = false;

		*types = lappend_oid(*types, get_array_type(column.item));
		*arrays = lappend(*arrays, array_of(keys, i, delimiter_of(column.item), &has_null));
		append_comparison(&query, &column, list_nth(columns, i), i + 1, has_null);
	}
	appendStringInfo(&query, " LIMIT %d) found ORDER BY wanted.n", MOST_CANDIDATES);
	return query.data;
}
