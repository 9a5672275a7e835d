/*
 * The differences are gone through three times, so that none need be kept: to judge the deletes, to
 * queue those, and to queue the rows. Deletes go first, since a sink's table may have a unique
 * column whose value has moved from an extra row to a missing one.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "store/capture_state.h"
#include "store/snapshot_jobs.h"
#include "verify/repair.h"

#define KEYS_PER_LOOKUP 2000

/* A worker holds all keys of its job. Each job costs the start of a worker. */
#define KEYS_PER_JOB 25000
#define MOST_BATCH_BYTES (2 * 1024 * 1024)

typedef struct Repair
{
	const ComparisonRequest *request;
	Comparison *comparison;
	Mending mending;
	int64 extra_count;
	int64 row_count;
	Author author;		/* the most foreign so far */
	const char *hazard; /* why no delete may be sent, or NULL */

	MemoryContext context; /* of the batch */
	List *batch;		   /* of keys, each a list of texts */
	size_t batch_bytes;
} Repair;

/* Returns whether the batch is full. */
static bool
add_to_batch(Repair *repair, const List *texts, int most_keys)
{
	MemoryContext caller = MemoryContextSwitchTo(repair->context);
	List *copy = NIL;

	foreach_ptr(const char, text, texts)
	{
		copy = lappend(copy, text ? pstrdup(text) : NULL);
		repair->batch_bytes += bytes_of(text).length;
	}
	repair->batch = lappend(repair->batch, copy);
	MemoryContextSwitchTo(caller);
	return list_length(repair->batch) == most_keys || repair->batch_bytes > MOST_BATCH_BYTES;
}

/* Calls `use`, in the batch's memory context, unless the batch is empty. */
static void
spend_batch(Repair *repair, void (*use)(Repair *))
{
	MemoryContext caller = MemoryContextSwitchTo(repair->context);

	if (repair->batch)
		use(repair);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(repair->context);
	repair->batch = NIL;
	repair->batch_bytes = 0;
}

static void
look_for_equal_rows(Repair *repair)
{
	const KeyForm *form = comparison_key_form(repair->comparison);
	List *found = NIL;

	if (!UPSTREAM_ASK(repair->request->visit, find_keys, repair->request->table, repair->batch,
					  &found))
		repair->hazard = "an extra key is no value of the key's present types";
	foreach_ptr(const FoundKey, row, found)
		if (!bytes_equal(
				key_form_print(form, key_form_image(form, row->texts)),
				key_form_print(form, key_form_image(form, list_nth(repair->batch, row->number)))))
			repair->hazard = "an extra key equals a live row's key in another spelling";
}

/* NIL if the key cannot be deleted. */
static List *
extra_key(const Repair *repair, const Difference *difference)
{
	const Bytes *image = comparison_extra_key(repair->comparison, difference);

	return image ? key_form_texts(comparison_key_form(repair->comparison), image) : NIL;
}

static void
judge_difference(const Difference *difference, void *argument)
{
	Repair *repair = argument;
	const List *key;

	repair->author = Max(repair->author, difference->author);
	repair->row_count += difference->kind != DIFFERENCE_EXTRA;
	if (difference->kind != DIFFERENCE_EXTRA && !difference->leaves_record)
		return;
	repair->extra_count++;
	if (repair->hazard)
		return;
	if (difference->leaves_record || !difference->is_at_home)
		repair->hazard =
			"a key has a record in another partition, or other bytes, than the relay gives it now";
	else if (!(key = extra_key(repair, difference)))
		repair->hazard =
			"an extra key has other columns or bytes than the table's keys have now, or a type that cannot be read back";
	else if (add_to_batch(repair, key, KEYS_PER_LOOKUP))
		spend_batch(repair, look_for_equal_rows);
}

/* What is known against deletes before any difference is looked at, or NULL. */
static const char *
find_known_hazard(const ComparisonRequest *request, const char *sharer)
{
	const Description *table = request->table;
	const CaptureState *state = capture_state_read(table->table.oid);

	/* topic_prefix can move a capture, and leaves its description alone. */
	if (!state || strcmp(state->topic, request->topic) != 0)
		PROBLEM_RAISE(COMPARISON_OVERTAKEN, description_name(table));
	if (table->capture->options.skips_deletes)
		return "skipped.operations has d";
	if (sharer)
		return psprintf("%s writes to the topic too", sharer);
	if (state && capture_state_forbids_deletes(state))
		return "the key has changed, so a sink could take an extra key for a live row's";
	return NULL;
}

static void
judge_deletes(Repair *repair, const char *sharer)
{
	static const char *const others[AUTHOR_OTHER_PRODUCER + 1] = {
		[AUTHOR_MISSHAPEN] =
			"the topic has records that name no table, with columns that this one lacks",
		[AUTHOR_OTHER_TABLE] = "the topic has records of another table, or in another format",
		[AUTHOR_OTHER_SERVER] = "the topic has records of another server",
		[AUTHOR_OTHER_PRODUCER] = "the topic has records of another producer"};
	const char *known = repair->hazard = find_known_hazard(repair->request, sharer);

	repair->author = comparison_keyless_author(repair->comparison);
	comparison_list(repair->comparison, judge_difference, repair);
	spend_batch(repair, look_for_equal_rows);
	if (known || others[repair->author])
		repair->hazard = known ? known : others[repair->author];
}

static void
queue(Repair *repair, bool is_extra)
{
	const Description *table = repair->request->table;
	List *keys = NIL;

	foreach_ptr(List, texts, repair->batch)
	{
		RetryKey *key = palloc(sizeof(RetryKey));

		*key = (RetryKey){.columns = table->capture->key, .key = texts, .is_extra = is_extra};
		keys = lappend(keys, key);
	}
	snapshot_jobs_add_repair(table->table.oid, keys, repair->mending.id);
}

static void
queue_deletes(Repair *repair)
{
	queue(repair, true);
}

static void
queue_rows(Repair *repair)
{
	queue(repair, false);
}

static void
take_delete(const Difference *difference, void *repair)
{
	if (difference->kind == DIFFERENCE_EXTRA &&
		add_to_batch(repair, extra_key(repair, difference), KEYS_PER_JOB))
		spend_batch(repair, queue_deletes);
}

static void
take_row(const Difference *difference, void *repair)
{
	if (difference->kind != DIFFERENCE_EXTRA &&
		add_to_batch(repair, comparison_row_key(difference), KEYS_PER_JOB))
		spend_batch(repair, queue_rows);
}

static void
withhold_deletes(const Repair *repair)
{
	const Description *table = repair->request->table;

	problem_warn(problem_detail(PROBLEM(DELETES_WITHHELD, description_name(table), repair->hazard),
								"Topic \"%s\" keeps %lld extra key%s.", repair->request->topic,
								(long long) repair->extra_count,
								repair->extra_count == 1 ? "" : "s"));
	stale_marks_add(table->table.oid, STALE_KEYS_EXTRA,
					psprintf("repair() sent no deletes, because %s", repair->hazard));
}

/*
 * Whether the mark for changed keys or added partitions still holds, though no key may differ yet.
 * Nothing would mark the table again when a row changes and leaves its earlier record behind. A
 * mark that was accepted must last too, since it still forbids deletes.
 */
static bool
keeps_former_keys(const Repair *repair)
{
	const CaptureState *state = capture_state_read(repair->request->table->table.oid);

	return state && capture_state_forbids_deletes(state) &&
		   comparison_has_strays(repair->comparison);
}

int64
repair_run(const ComparisonRequest *request, const char *sharer)
{
	Repair repair = {
		.request = request,
		.context = AllocSetContextCreate(CurrentMemoryContext, "keys", ALLOCSET_DEFAULT_SIZES)};
	bool withholds, mends_all;

	/* The repair clears the marks from before it begins, so it does not begin while it waits. */
	request->await_delivery(request);
	repair.mending = stale_marks_begin_mending();
	repair.comparison = comparison_run(request);
	judge_deletes(&repair, sharer);
	withholds = repair.extra_count > 0 && repair.hazard;
	mends_all = !withholds && !keeps_former_keys(&repair);
	if (repair.extra_count > 0 && !withholds)
		comparison_list(repair.comparison, take_delete, &repair);
	spend_batch(&repair, queue_deletes);
	if (repair.row_count > 0)
		comparison_list(repair.comparison, take_row, &repair);
	spend_batch(&repair, queue_rows);
	comparison_end(repair.comparison);
	stale_marks_add_mending(request->table->table.oid, mends_all ? MENDING_REPAIRED : MENDING_ROWS,
							&repair.mending);
	if (withholds)
		withhold_deletes(&repair);
	return repair.row_count + (withholds ? 0 : repair.extra_count);
}
