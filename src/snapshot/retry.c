#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "table/stored_json.h"
#include "common/clock.h"
#include "snapshot/query.h"
#include "snapshot/retry.h"

/* A key without an index takes a scan of the table. */
#define CHUNK_US SECONDS(1)

/* Of those that are equal to the key, one of which may have its very text. */
#define MOST_CANDIDATES 100

typedef struct Letter
{
	SnapshotRows *rows;
	const char *id;
	List *columns;
	List *key; /* of strings, or NULL */
} Letter;

static Letter
read_letter(JsonScan *scan)
{
	Letter letter = {0};
	Bytes name;

	for (json_open(scan, '{'); json_next_member(scan, &name);)
		if (JSON_IS(name, "id"))
			letter.id = stored_json_string(json_value(scan));
		else if (JSON_IS(name, "columns"))
			letter.columns = stored_json_read_names(scan);
		else
			for (json_open(scan, '['); json_next_element(scan);)
				letter.key = lappend(letter.key, stored_json_string(json_value(scan)));
	return letter;
}

static void
append_comparison(SnapshotQuery *query, const char *name, const char *value)
{
	const char *column = quote_identifier(name);
	Oid type = get_atttype(query->table, get_attnum(query->table, name));
	Oid base = getBaseType(type);
	Oid equality = lookup_type_cache(base, TYPECACHE_EQ_OPR)->eq_opr;

	if (!value)
		appendStringInfo(&query->text, "%s IS NULL", column);
	else if (!OidIsValid(equality))
		appendStringInfo(&query->text, "%s::text = %s", column,
						 snapshot_query_parameter(query, TEXTOID, value));
	else
		generate_operator_clause(
			&query->text, psprintf("%s::%s", column, format_type_with_typemod(base, -1)), base,
			equality, snapshot_query_parameter(query, base, value), base);
}

static void
take_row(const SPITupleTable *found, void *argument)
{
	const Letter *letter = argument;

	snapshot_rows_add_retry(letter->rows, found, letter->key, letter->id);
}

/* False if the key's type has changed so that this cannot be one. */
static bool
look_up(const SnapshotJob *job, Letter *letter)
{
	const Description *table = letter->rows->table;
	const List *key = table->capture->key;
	SnapshotQuery query = snapshot_query_begin(job, job->source);

	query.has_doubtful_values = true;
	appendStringInfo(&query.text, "SELECT %s FROM %s%s", letter->rows->select_list,
					 get_rel_relkind(job->source) == RELKIND_RELATION ? "ONLY " : "",
					 description_name(table));
	for (int i = 0; i < list_length(key); i++)
	{
		appendStringInfoString(&query.text, i ? " AND " : " WHERE ");
		append_comparison(&query, list_nth(key, i), list_nth(letter->key, i));
	}
	appendStringInfo(&query.text, " LIMIT %d", MOST_CANDIDATES);
	return snapshot_query_run(&query, take_row, letter);
}

bool
snapshot_retry_read(const SnapshotJob *job, int *done, int most_rows, SnapshotRows *rows)
{
	JsonScan scan = json_scan(pstrdup(job->keys), strlen(job->keys));
	Instant deadline = clock_now() + CHUNK_US;

	json_open(&scan, '[');
	for (int number = 0; json_next_element(&scan); number++)
	{
		Letter letter = read_letter(&scan);

		if (number < *done)
			continue;
		if (rows->count > 0 &&
			(rows->count == most_rows || snapshot_rows_are_enough(rows) || clock_now() > deadline))
			return false;
		letter.rows = rows;
		if (!names_equal(letter.columns, rows->table->capture->key))
			snapshot_rows_add_misfit(rows, NIL, letter.id);
		else if (!look_up(job, &letter))
			snapshot_rows_add_misfit(rows, letter.key, letter.id);
		(*done)++;
	}
	return true;
}
