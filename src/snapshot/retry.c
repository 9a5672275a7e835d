/*
 * A captured row's dead letter is never sent as it is, because the key may have had a newer record
 * since. Its retry is a snapshot of that one key instead, which sends the row as it is at the
 * chunk's mark, or a delete if the row is gone.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "common/clock.h"
#include "snapshot/query.h"
#include "snapshot/retry.h"

/* A chunk ends after this long, since each key takes a scan of the table if it has no index. */
#define CHUNK_US SECONDS(1)

/* Several rows can equal a key that is not unique. Only one with the key's very text counts. */
#define MOST_CANDIDATES 100

typedef struct LookUp
{
	SnapshotRows *rows;
	const RetryKey *retry;
} LookUp;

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
	const LookUp *look_up = argument;

	snapshot_rows_add_retry(look_up->rows, found, look_up->retry->key, look_up->retry->id);
}

/* False if the key's type has changed so that this cannot be one. */
static bool
read_row(const SnapshotJob *job, const RetryKey *retry, SnapshotRows *rows)
{
	const Description *table = rows->table;
	const List *key = table->capture->key;
	SnapshotQuery query = snapshot_query_begin(job, job->source);

	query.has_doubtful_values = true;
	appendStringInfo(&query.text, "SELECT %s FROM %s%s", rows->select_list,
					 get_rel_relkind(job->source) == RELKIND_RELATION ? "ONLY " : "",
					 description_name(table));
	for (int i = 0; i < list_length(key); i++)
	{
		appendStringInfoString(&query.text, i ? " AND " : " WHERE ");
		append_comparison(&query, list_nth(key, i), list_nth(retry->key, i));
	}
	appendStringInfo(&query.text, " LIMIT %d", MOST_CANDIDATES);
	return snapshot_query_run(&query, take_row, &(LookUp){rows, retry});
}

bool
snapshot_retry_read(const SnapshotJob *job, int *done, int most_rows, SnapshotRows *rows)
{
	Instant deadline = clock_now() + CHUNK_US;

	for (; *done < list_length(job->keys); (*done)++)
	{
		const RetryKey *retry = list_nth(job->keys, *done);

		if (rows->count > 0 &&
			(rows->count == most_rows || snapshot_rows_are_enough(rows) || clock_now() > deadline))
			return false;
		if (!names_equal(retry->columns, rows->table->capture->key))
			snapshot_rows_add_misfit(rows, NIL, retry->id);
		else if (!read_row(job, retry, rows))
			snapshot_rows_add_misfit(rows, retry->key, retry->id);
	}
	return true;
}
