/*
 * A batch must cost the same however large the table is, and the table seldom has statistics, since
 * trouble fills it all at once. So neither of a batch's two statements leaves the planner a choice:
 *
 *   1. One locks the next letters. It may not sort, so it walks the primary key. Two retries
 *      therefore lock in the same order, and do not deadlock.
 *   2. One deletes those rows by their places in the heap, which the locks keep from changing. It
 *      runs under the ordinary settings, since it fires users' triggers.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"

#include "common/record.h"
#include "server/sql.h"
#include "store/dead_letters.h"

#define BATCH_LETTERS 1000
#define BATCH_BYTES 16000000

/* The statements that choose letters have the same parameters; see choose(). */
#define IS_ASKED_FOR "event_id > $1 AND event_id <= $2 AND ($3 IS NULL OR event_id = ANY ($3)) "
#define IS_UNPASSED                                                                                \
	"($4 IS NOT NULL AND left(event_id, 8) = ANY ($4) "                                            \
	"AND substr(event_id, 10, 16) >= $5 COLLATE \"C\") "

static const char *const lock_next =
	"SELECT ctid, event_id, coalesce(octet_length(payload), 0) FROM pglsn_kafka.dead_letters "
	"WHERE " IS_ASKED_FOR "AND NOT " IS_UNPASSED
	"ORDER BY event_id LIMIT " CppAsString2(BATCH_LETTERS) " FOR UPDATE";

static const char *const delete_locked =
	"DELETE FROM pglsn_kafka.dead_letters WHERE ctid = ANY ($1) "
	"RETURNING event_id, source, topic, key, payload, headers::text, raw_headers, "
	"coalesce(partition, $2), CASE WHEN isfinite(timestamp) "
	"THEN floor(extract(epoch FROM timestamp) * 1000)::int8 ELSE $3 END";

bool
dead_letters_begin(LetterScan *scan, ArrayType *ids)
{
	Datum *elements;
	bool *nulls;
	int count;

	*scan =
		(LetterScan){.context = CurrentMemoryContext,
					 .after = pstrdup(""),
					 .last = sql_value(sql("SELECT max(event_id) FROM pglsn_kafka.dead_letters"))};
	if (ids)
	{
		deconstruct_array(ids, TEXTOID, -1, false, TYPALIGN_INT, &elements, &nulls, &count);
		scan->ids = palloc(sizeof(char *) * count);
		for (int i = 0; i < count; i++)
			if (!nulls[i])
				scan->ids[scan->id_count++] = TextDatumGetCString(elements[i]);
		qsort(scan->ids, scan->id_count, sizeof(char *), pg_qsort_strcmp);
	}
	return scan->last != NULL;
}

static Datum
array_of_ids(const char **ids, int count)
{
	Datum *elements = palloc(sizeof(Datum) * count);

	for (int i = 0; i < count; i++)
		elements[i] = CStringGetTextDatum(ids[i]);
	return PointerGetDatum(construct_array(elements, count, TEXTOID, -1, false, TYPALIGN_INT));
}

/* Runs the query on the scan's letters, or on those of its first ids. Needs SPI. */
static void
choose(const LetterScan *scan, const char *query, int id_count)
{
	const Unpassed *unpassed = &scan->unpassed;
	Oid types[] = {TEXTOID, TEXTOID, TEXTARRAYOID, TEXTARRAYOID, TEXTOID};
	Datum values[lengthof(types)] = {CStringGetTextDatum(scan->after),
									 CStringGetTextDatum(scan->last)};
	char nulls[lengthof(types)];

	if (scan->ids)
		values[2] = array_of_ids(scan->ids, id_count);
	if (unpassed->histories)
	{
		values[3] = OidInputFunctionCall(F_ARRAY_IN, pstrdup(unpassed->histories), TEXTOID, -1);
		values[4] = CStringGetTextDatum(unpassed->lsn);
	}
	for (size_t i = 0; i < lengthof(types); i++)
		nulls[i] = values[i] ? ' ' : 'n';
	sql_execute(SPI_prepare(query, lengthof(types), types), values, nulls);
}

/* Of the last statement's result. Columns count from 1, and a null is 0. */
static Datum
value_at(uint64 row, int column)
{
	bool is_null;
	Datum value = SPI_getbinval(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, column, &is_null);

	return is_null ? (Datum) 0 : value;
}

int64
dead_letters_count_unpassed(const LetterScan *scan)
{
	SavedRole saved = sql_assume_role(BOOTSTRAP_SUPERUSERID);
	int64 count;

	choose(scan,
		   "SELECT count(*) FROM pglsn_kafka.dead_letters WHERE " IS_ASKED_FOR "AND " IS_UNPASSED,
		   scan->id_count);
	count = DatumGetInt64(value_at(0, 1));
	sql_resume_role(saved);
	return count;
}

static void
move_past(LetterScan *scan, const char *id)
{
	pfree(scan->after);
	scan->after = MemoryContextStrdup(scan->context, id);
	for (; scan->id_count > 0 && strcmp(*scan->ids, id) <= 0; scan->id_count--)
		scan->ids++;
}

/* Locks the next batch, and moves past it. Returns its rows as a tid[], or 0 at the end. */
static Datum
lock_batch(LetterScan *scan)
{
	int level = NewGUCNestLevel();
	Datum places[BATCH_LETTERS];
	int count = 0;

	set_config_option("enable_sort", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
					  false);
	for (;;)
	{
		int id_count = Min(scan->id_count, BATCH_LETTERS);

		choose(scan, lock_next, id_count);
		if (SPI_processed > 0 || id_count == scan->id_count)
			break;
		move_past(scan, scan->ids[id_count - 1]);
	}
	AtEOXact_GUC(true, level);
	for (int64 bytes = 0; count < (int) SPI_processed && bytes < BATCH_BYTES; count++)
	{
		places[count] = value_at(count, 1);
		bytes += DatumGetInt32(value_at(count, 3));
	}
	if (count == 0)
		return 0;
	move_past(scan, TextDatumGetCString(value_at(count - 1, 2)));
	return PointerGetDatum(
		construct_array(places, count, TIDOID, sizeof(ItemPointerData), false, TYPALIGN_SHORT));
}

static const char *
text_at(uint64 row, int column)
{
	Datum value = value_at(row, column);

	return value ? TextDatumGetCString(value) : NULL;
}

static Bytes
bytes_at(uint64 row, int column)
{
	Datum value = value_at(row, column);
	bytea *copy = value ? DatumGetByteaPCopy(value) : NULL;

	return copy ? (Bytes){VARDATA(copy), VARSIZE(copy) - VARHDRSZ} : NULL_BYTES;
}

/* Returns the DeadLetters in `target`. A user's trigger may have kept some in the table. */
static List *
delete_batch(Datum places, MemoryContext target)
{
	Oid types[] = {TIDARRAYOID, INT4OID, INT8OID};
	Datum values[] = {places, Int32GetDatum(RECORD_ANY_PARTITION),
					  Int64GetDatum(RECORD_COMMIT_TIME)};
	List *letters = NIL;
	MemoryContext spi;

	/* A generic plan expects few places, and so never reads a large table to find them. */
	sql_execute(SPI_prepare_cursor(delete_locked, lengthof(types), types, CURSOR_OPT_GENERIC_PLAN),
				values, NULL);
	spi = MemoryContextSwitchTo(target);
	for (uint64 row = 0; row < SPI_processed; row++)
	{
		DeadLetter *letter = palloc(sizeof(DeadLetter));

		*letter = (DeadLetter){.id = text_at(row, 1),
							   .source = text_at(row, 2),
							   .topic = text_at(row, 3),
							   .key = bytes_at(row, 4),
							   .payload = bytes_at(row, 5),
							   .headers = text_at(row, 6),
							   .raw_headers = bytes_at(row, 7),
							   .partition = DatumGetInt32(value_at(row, 8)),
							   .timestamp_ms = DatumGetInt64(value_at(row, 9))};
		letters = lappend(letters, letter);
	}
	MemoryContextSwitchTo(spi);
	return letters;
}

static int
compare_ids(const ListCell *a, const ListCell *b)
{
	return strcmp(((const DeadLetter *) lfirst(a))->id, ((const DeadLetter *) lfirst(b))->id);
}

List *
dead_letters_take(LetterScan *scan)
{
	MemoryContext caller = CurrentMemoryContext;
	List *letters = NIL;
	Datum places;

	do
	{
		SavedRole saved = sql_assume_role(BOOTSTRAP_SUPERUSERID);

		if ((places = lock_batch(scan)))
			letters = delete_batch(places, caller);
		sql_resume_role(saved);
	} while (places && !letters);
	list_sort(letters, compare_ids);
	return letters;
}
