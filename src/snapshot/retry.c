/*
 * A captured row's dead letter is never sent as it is, because the key may have had a newer record
 * since. Its retry is a snapshot of that one key instead, which sends the row as it is at the
 * chunk's mark, or a delete if the row is gone. A repair's keys go the same way.
 *
 * The table's equality is not Kafka's. So the rows that equal a key are only candidates, and the
 * key's row is the one that has the same record key:
 *
 *   key     row    retry                repair: extra key    repair: missing or different
 *   1.0     1.00   the row              the row              the row
 *   'Bob'   'bob'  the row, and stale   nothing, and stale   nothing
 *   'Bob'   none   a delete             a delete             nothing
 *
 * 'Bob' gets no delete while 'bob' lives, since a sink may compare as the table does.
 *
 * repair() has judged its deletes for the key and the topic as they were at the call. A migration
 * can come before they are sent, so each chunk asks whether that judgement still holds.
 */
#include "postgres.h"

#include "access/htup_details.h"

#include "catalog/key_lookup.h"
#include "common/clock.h"
#include "relay/snapshot/snapshot_exchange.h"
#include "settings/settings.h"
#include "snapshot/query.h"
#include "snapshot/retry.h"
#include "store/capture_state.h"
#include "store/captures.h"

/*
 * Each key takes a scan of the table if no index serves. So a chunk begins with few keys to a
 * query, takes more only while its queries are quick, and ends after some time.
 */
#define FIRST_BATCH 4
#define GROWTH 8
#define QUICK_US MILLISECONDS(100)
#define CHUNK_US SECONDS(1)

typedef struct Reading
{
	const SnapshotJob *job;
	SnapshotRows *rows;
	int *done;
	int batch;	  /* the number of keys in the present query */
	List *owners; /* for each spelling in that query, the position (int) of its key among those */
	bool has_withheld;
} Reading;

static bool
may_delete(const RetryKey *key)
{
	return key->id || key->is_extra;
}

static int
flags_of(const RetryKey *key)
{
	return may_delete(key) ? CHUNK_ROW_DELETES : 0;
}

static int
position_of(const SPITupleTable *found, uint64 row)
{
	bool is_null;

	return DatumGetInt32(
		heap_getattr(found->vals[row], found->tupdesc->natts, found->tupdesc, &is_null));
}

static void
take_rows(const SPITupleTable *found, void *argument)
{
	Reading *reading = argument;
	SnapshotRows *rows = reading->rows;
	uint64 next = 0;

	for (int i = 0; i < reading->batch && !snapshot_rows_are_enough(rows); i++, (*reading->done)++)
	{
		const RetryKey *key = list_nth(reading->job->keys, *reading->done);
		uint64 first = next;
		HeapTuple row = NULL;

		for (;
			 next < found->numvals && list_nth_int(reading->owners, position_of(found, next)) == i;
			 next++)
			if (!row && snapshot_rows_has_key(rows, found->vals[next], found->tupdesc, key->key))
				row = found->vals[next];
		if (!row && next > first && may_delete(key))
		{
			reading->has_withheld = true;
			row = key->id ? found->vals[first] : NULL;
		}
		if (row)
			snapshot_rows_add(rows, row, found->tupdesc, flags_of(key), key->id);
		else if (next == first && may_delete(key))
			snapshot_rows_add_key(rows, key->key, CHUNK_ROW_DELETES, key->id);
	}
}

/*
 * The texts that a key's record key stands for now, or NIL if those are the key's own or unknown.
 * After a change to timestamp(3), a dead letter's key 00:00:00.0004 has the record key of the row
 * 00:00:00, which its own text would not find, and its delete would remove.
 */
static List *
respell(const KeyForm *form, const List *texts)
{
	const Bytes *image = key_form_restore(form, key_form_print(form, key_form_image(form, texts)));
	List *others = image ? key_form_texts(form, image) : NIL;

	for (int i = 0; i < Min(list_length(texts), list_length(others)); i++)
		if (!bytes_equal(bytes_of(list_nth(texts, i)), bytes_of(list_nth(others, i))))
			return others;
	return NIL;
}

/* Reads up to `most` keys. False if a key's type has changed so that one of them cannot be one. */
static bool
read_batch(Reading *reading, int most)
{
	const SnapshotJob *job = reading->job;
	SnapshotQuery query = snapshot_query_begin(job, job->source);
	List *keys = NIL, *types, *arrays;

	reading->owners = NIL;
	for (reading->batch = 0; reading->batch < most; reading->batch++)
	{
		const RetryKey *key = list_nth(job->keys, *reading->done + reading->batch);
		List *other;

		if (!names_equal(key->columns, reading->rows->table->capture->key))
			break;
		keys = lappend(keys, key->key);
		if (key->id && (other = respell(reading->rows->key_form, key->key)))
			keys = lappend(keys, other);
		while (list_length(reading->owners) < list_length(keys))
			reading->owners = lappend_int(reading->owners, reading->batch);
	}
	appendStringInfoString(
		&query.text,
		key_lookup_query(reading->rows->table, reading->rows->select_list, keys, &types, &arrays));
	for (int i = 0; i < list_length(arrays); i++)
		snapshot_query_parameter(&query, list_nth_oid(types, i), list_nth(arrays, i));
	query.has_doubtful_values = true;
	return snapshot_query_run(&query, take_rows, reading);
}

/* For a key that the table cannot have any more. `texts` is as much of it as still fits. */
static void
pass_over(Reading *reading, const RetryKey *key, const List *texts)
{
	if (key->id)
		snapshot_rows_add_key(reading->rows, texts,
							  CHUNK_ROW_EXISTS | CHUNK_ROW_MISFIT | CHUNK_ROW_DELETES, key->id);
	reading->has_withheld |= key->is_extra;
	(*reading->done)++;
}

static void
mark_withheld(const SnapshotJob *job, const char *reason)
{
	stale_marks_add(job->source, STALE_KEYS_EXTRA,
					psprintf("%s withheld deletes, because by then %s",
							 ((const RetryKey *) linitial(job->keys))->id ? "a retry" : "repair()",
							 reason));
}

/*
 * Whether a repair's deletes may still be sent. Marks the table if that leaves extra keys in its
 * topic. The relay gives the chunk up if one of these changes commits between now and its mark.
 */
static bool
deletes_still_hold(const SnapshotJob *job, const Description *table)
{
	const char *prefix = captures_topic_prefix(settings_for_database()->topic_prefix);
	const CaptureState *state = capture_state_read(job->source);
	Unseen unseen;

	if (!state || (unseen = capture_state_unseen_by(state, job->mending)).has_other_topic)
		return false;
	if (unseen.causes & STALE_FORBIDS_DELETES)
		mark_withheld(job, "the key had changed");
	else if ((unseen.causes & STALE_ONLY(STALE_TOPIC_REUSED)) ||
			 OidIsValid(captures_find_sharer(job->source, state->topic, prefix)))
		mark_withheld(job, "another table was captured to the topic");
	else if (table->capture->options.skips_deletes)
		mark_withheld(job, "skipped.operations had d");
	else
		return true;
	return false;
}

bool
snapshot_retry_read(const SnapshotJob *job, int *done, int most_rows, SnapshotRows *rows)
{
	Reading reading = {.job = job, .rows = rows, .done = done};
	Instant deadline = clock_now() + CHUNK_US, now = 0;
	int end = Min(*done + most_rows, list_length(job->keys)), batch = FIRST_BATCH;

	/* Either all keys of a job are extra, or none is. */
	if (((const RetryKey *) linitial(job->keys))->is_extra && !deletes_still_hold(job, rows->table))
	{
		*done = list_length(job->keys);
		return true;
	}
	while (*done < end && !snapshot_rows_are_enough(rows) && now < deadline)
	{
		const RetryKey *key = list_nth(job->keys, *done);
		Instant began_at = clock_now();

		if (!names_equal(key->columns, rows->table->capture->key))
			pass_over(&reading, key, NIL);
		else if (read_batch(&reading, Min(batch, end - *done)))
			batch = clock_now() - began_at < QUICK_US ? Min(batch * GROWTH, most_rows) : batch;
		else if (reading.batch == 1)
			pass_over(&reading, key, key->key);
		else
			batch = 1;
		now = clock_now();
	}
	if (reading.has_withheld)
		mark_withheld(job, "a sink could take an extra key for a live row's");
	return *done >= list_length(job->keys);
}
