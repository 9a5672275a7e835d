/*
 * A pass goes through these phases, and then rests.
 *
 *   PLAN    one step lists the partitions whose range is past, and the tables that hold rows
 *   DROP    a step for each such partition; one that has to stay is left to the next phase
 *   DELETE  a step reads on to the end of a stretch of pages, or until it has a batch to delete
 *
 * Two things keep a large table cheap. A pass leaves out each stretch that had no row old enough
 * when it was last read, until one can be; only a full pass, now and then, finds a row that was
 * written there with an old time. And each rest grows with the time that was spent for nothing.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "catalog/lookup.h"
#include "store/sources.h"
#include "retention/pass.h"
#include "retention/removal.h"
#include "server/encoding.h"
#include "server/problem.h"
#include "server/shared.h"
#include "server/sql.h"

#define STRETCH_PAGES 64
#define MOST_LOCKED_DROPS 3
#define MOST_BATCH 1000
#define BATCH_US MILLISECONDS(50) /* a batch that takes longer is too large */

#define MOST_DROP_DELAY_US SECONDS(300)
#define LEAST_REST_US MILLISECONDS(500)
#define REST_FACTOR 20
#define FULL_PASS_FACTOR 100

/* Within a pass the worker pauses for as long as it has worked, within these bounds. */
#define LEAST_PAUSE_US MILLISECONDS(5)
#define MOST_PAUSE_US MILLISECONDS(100)
#define FAILURE_PAUSE_US MILLISECONDS(10)

typedef enum Phase
{
	PHASE_PLAN,
	PHASE_DROP,
	PHASE_DELETE
} Phase;

/* A table that holds rows: the source, or a partition. */
typedef struct Leaf
{
	Oid table;
	BlockNumber stretch_count;
	int64 *earliest; /* for each stretch, the earliest time of a row that stayed there */
} Leaf;

struct Pass
{
	MemoryContext context;
	Oid source;
	uint64 term;
	BufferAccessStrategy strategy;
	int batch;
	int failures; /* in a row */
	Instant full_pass_due;
	Instant drops_due; /* a DROP locks the parent, so a failed one is not soon repeated */
	int64 drop_delay_us;
	int64 worked_us; /* since the last pause */
	uint32 logged;	 /* the line and code of the last error in the log */

	Phase phase;
	bool is_full;
	bool is_clean;
	TimestampTz cutoff_at; /* of the cutoff that the pass began with */
	int64 fruitless_us;
	List *partitions; /* still to be dropped */
	List *leaves;
	int leaf;		 /* the one that is being read */
	BlockNumber end; /* that leaf's size when its reading began; invalid until then */
	ItemPointerData next;
	int64 earliest; /* in the part of the present stretch that has been read */
};

/* What a step did, or was doing when it failed. */
typedef struct Outcome
{
	int64 rows;
	const char *dropped;
	int64 tried;			/* rows in its DELETE */
	ItemPointerData beyond; /* the place after them */
	const char *problem;	/* for retention_stats, or NULL */
} Outcome;

Pass *
retention_pass_create(Oid source, uint64 term)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "retention pass", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Pass *pass = palloc(sizeof(Pass));

	*pass = (Pass){context, source, term, GetAccessStrategy(BAS_BULKREAD), .batch = 1};
	MemoryContextSwitchTo(caller);
	return pass;
}

void
retention_pass_destroy(Pass *pass)
{
	MemoryContextDelete(pass->context);
}

/*
 * Raises an error if the member has changed without DDL being followed, as with the event triggers
 * disabled. Such DDL may be of a kind that must stop the term, and has not.
 */
static void
require_recorded(const Retention *retention, Oid member)
{
	const Description *recorded = sources_recorded(member);
	const Description *current = sources_describe(member);
	const char *column = retention->time_column;

	if (!current ||
		(recorded && recorded->parent == current->parent &&
		 recorded->unlogged == current->unlogged &&
		 (!column || columns_find(recorded->columns, recorded->column_count, column) ==
						 columns_find(current->columns, current->column_count, column))))
		return;
	PROBLEM_RAISE(RETENTION_UNNOTICED, lookup_name(member));
}

/* Takes the table's Leaf out of the list, or makes one. */
static Leaf *
take_leaf(List **leaves, Oid table)
{
	Leaf *leaf;
	ListCell *cell;

	foreach(cell, *leaves)
		if ((leaf = lfirst(cell))->table == table)
		{
			*leaves = list_delete_cell(*leaves, cell);
			return leaf;
		}
	leaf = palloc(sizeof(Leaf));
	*leaf = (Leaf){table, 0, palloc(0)};
	return leaf;
}

static void
begin_leaf(Pass *pass, int leaf)
{
	pass->leaf = leaf;
	pass->end = InvalidBlockNumber;
	pass->earliest = TIME_NEVER;
	ItemPointerSet(&pass->next, 0, FirstOffsetNumber);
}

static void
plan(Pass *pass, const Retention *retention)
{
	List *past = NIL, *tables = NIL, *old = pass->leaves;
	MemoryContext caller;

	foreach_oid(member, lookup_members(pass->source, NoLock))
	{
		char kind = get_rel_relkind(member);

		require_recorded(retention, member);
		if (kind == RELKIND_RELATION)
			tables = lappend_oid(tables, member);
		if (kind != RELKIND_FOREIGN_TABLE && retention_removal_is_past(retention, member))
			past = lappend_oid(past, member);
	}
	if (!past)
		pass->drop_delay_us = 0;
	else if (clock_now() < pass->drops_due)
	{
		past = NIL;
		pass->is_clean = false;
	}
	caller = MemoryContextSwitchTo(pass->context);
	pass->partitions = list_copy(past);
	pass->leaves = NIL;
	foreach_oid(table, tables)
		pass->leaves = lappend(pass->leaves, take_leaf(&old, table));
	foreach_ptr(Leaf, leaf, old)
		pfree(leaf->earliest);
	list_free_deep(old);
	MemoryContextSwitchTo(caller);
	begin_leaf(pass, 0);
	pass->phase = pass->partitions ? PHASE_DROP : PHASE_DELETE;
}

static void
drop_partition(Pass *pass, const Retention *retention, const Cutoff *cutoff, Outcome *outcome)
{
	Oid partition = linitial_oid(pass->partitions);
	const char *name = MemoryContextStrdup(GetMemoryChunkContext(outcome), lookup_name(partition));
	int64 rows = retention_removal_drop(retention, partition, cutoff);

	outcome->rows = Max(rows, 0);
	outcome->dropped = rows >= 0 ? name : NULL;
}

static void
next_partition(Pass *pass)
{
	if (!(pass->partitions = list_delete_first(pass->partitions)))
		pass->phase = PHASE_DELETE;
}

static void
measure_leaf(Pass *pass, Leaf *leaf, BlockNumber size)
{
	BlockNumber count = size / STRETCH_PAGES + 1;

	leaf->earliest = repalloc(leaf->earliest, sizeof(int64) * count);
	for (BlockNumber i = pass->is_full ? 0 : leaf->stretch_count; i < count; i++)
		leaf->earliest[i] = TIME_ALWAYS;
	leaf->stretch_count = count;
	pass->end = size;
}

static void
move_on(Pass *pass, ItemPointerData next)
{
	Leaf *leaf = list_nth(pass->leaves, pass->leaf);
	BlockNumber stretch = ItemPointerGetBlockNumber(&pass->next) / STRETCH_PAGES;
	BlockNumber block = ItemPointerGetBlockNumber(&next);

	pass->next = next;
	if (block < pass->end && block / STRETCH_PAGES == stretch)
		return;
	leaf->earliest[stretch] = pass->earliest;
	pass->earliest = TIME_NEVER;
	if (block >= pass->end)
		begin_leaf(pass, pass->leaf + 1);
}

static void
delete_batch(Pass *pass, RowScan *scan, Outcome *outcome)
{
	Leaf *leaf = list_nth(pass->leaves, pass->leaf);
	BlockNumber size = RelationGetNumberOfBlocks(scan->table);
	BlockNumber stretch = ItemPointerGetBlockNumber(&pass->next) / STRETCH_PAGES;

	if (pass->end == InvalidBlockNumber)
		measure_leaf(pass, leaf, size);
	pass->end = Min(pass->end, size);
	while (stretch < leaf->stretch_count && leaf->earliest[stretch] >= scan->limit)
		ItemPointerSet(&pass->next, ++stretch * STRETCH_PAGES, FirstOffsetNumber);
	if (ItemPointerGetBlockNumber(&pass->next) >= pass->end)
	{
		begin_leaf(pass, pass->leaf + 1);
		return;
	}
	scan->strategy = pass->strategy;
	scan->room = pass->batch;
	scan->places = palloc(sizeof(ItemPointerData) * scan->room);
	scan->writers = palloc(sizeof(TransactionId) * scan->room);
	outcome->beyond = pass->next;
	retention_scan_read(scan, &outcome->beyond, Min(pass->end, (stretch + 1) * STRETCH_PAGES));
	if (scan->met_seconds)
		outcome->problem = "rows are kept whose time_column is too small to be milliseconds since "
						   "1970. Name a column that has each row's time.";
	pass->earliest = Min(pass->earliest, Min(scan->earliest_kept, scan->present));
	if (scan->found > 0)
	{
		retention_check_deletion(scan->table);
		outcome->tried = scan->found;
		outcome->rows = (int64) retention_removal_delete(pass->source, scan);
	}
	if (outcome->rows < outcome->tried)
		pass->earliest = TIME_ALWAYS;
	move_on(pass, outcome->beyond);
}

static void
delete_rows(Pass *pass, const Retention *retention, const Cutoff *cutoff, Outcome *outcome)
{
	const Leaf *leaf = list_nth(pass->leaves, pass->leaf);
	Relation table = retention_removal_open(pass->source, leaf->table, RowExclusiveLock);
	RowScan scan;

	if (!table)
	{
		begin_leaf(pass, pass->leaf + 1);
		return;
	}
	retention_check_member(pass->source, table);
	scan = retention_scan_begin(retention, table, cutoff);
	delete_batch(pass, &scan, outcome);
	retention_scan_end(&scan);
	relation_close(table, NoLock);
}

/*
 * Takes one step, inside its transaction. False if the term is over, or a session is changing it.
 *
 * The term must be read after the relay has confirmed the cutoff. A stop for any row that the
 * cutoff saw has then been committed, and is found here. A later stop is for a later row.
 */
static bool
work(Pass *pass, const Cutoff *cutoff, Outcome *outcome)
{
	const Retention *retention;

	if (!retention_try_share_lock(pass->source))
		return false;
	retention_removal_lock(pass->source, AccessShareLock);
	retention = retention_find(pass->source);
	if (!retention || retention->term != pass->term || retention->stop)
		return false;
	if (pass->phase == PHASE_PLAN)
		plan(pass, retention);
	else if (pass->phase == PHASE_DROP)
		drop_partition(pass, retention, cutoff, outcome);
	else
		delete_rows(pass, retention, cutoff, outcome);
	return true;
}

static bool
is_over(const Pass *pass)
{
	return pass->phase == PHASE_DELETE && pass->leaf >= list_length(pass->leaves);
}

static void
publish(const Pass *pass, const Outcome *outcome)
{
	TimestampTz now = GetCurrentTimestamp();
	char problem[SHARED_PROBLEM_SIZE];
	RetentionStatus *status;
	SharedRelay *relay;

	encoding_publish(problem, sizeof(problem), outcome->problem ? outcome->problem : "");
	shared_lock(LW_EXCLUSIVE);
	if ((relay = shared_find(MyDatabaseId)) &&
		(status = shared_find_retention(&relay->status, pass->source)))
	{
		RetentionProgress *progress = &status->progress;

		progress->rows_deleted += outcome->rows;
		progress->partitions_dropped += outcome->dropped != NULL;
		if (outcome->problem || (is_over(pass) && pass->is_clean))
			strcpy(progress->problem, problem);
		if (is_over(pass))
			progress->last_pass_at = now;
		if (is_over(pass) && pass->is_clean)
			progress->caught_up_to = pass->cutoff_at;
	}
	shared_unlock();
}

/* An error's detail can quote a row, so it is shown nowhere. */
static void
report(Pass *pass, const ErrorData *error, Outcome *outcome)
{
	/* All of our own errors are raised by one line, so their codes tell them apart. */
	uint32 kind =
		(uint32) (error->lineno + problem_code_of(error)) << 16 ^ (uint32) error->sqlerrcode;

	outcome->problem =
		psprintf("%s.%s%s", error->message, error->hint ? " " : "", error->hint ? error->hint : "");
	if (kind == pass->logged || error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		return;
	pass->logged = kind;
	problem_warn(problem_passing_on(PROBLEM(RETENTION_FAILED, pass->source, error->message),
									error->sqlerrcode, NULL, NULL));
}

/*
 * Decides what to try after a failed step. A DELETE that fails is tried in ever smaller batches,
 * and a single row that fails is passed over, so that one bad row does not keep all the others.
 */
static void
recover(Pass *pass, Phase phase, int code, const Outcome *outcome)
{
	pass->failures++;

	/* The parent is busy. Leave its other partitions to a later pass, and do not try each. */
	if (phase == PHASE_DROP && code == ERRCODE_LOCK_NOT_AVAILABLE &&
		pass->failures >= MOST_LOCKED_DROPS)
		pass->partitions = list_truncate(pass->partitions, 1);
	if (phase == PHASE_DROP && code != ERRCODE_LOCK_NOT_AVAILABLE)
	{
		pass->drop_delay_us = Min(2 * pass->drop_delay_us + LEAST_REST_US, MOST_DROP_DELAY_US);
		pass->drops_due = clock_now() + pass->drop_delay_us;
	}
	if (phase != PHASE_DELETE || is_over(pass))
		return;
	pass->earliest = TIME_ALWAYS;
	if (outcome->tried == 0)
		begin_leaf(pass, pass->leaf + 1);
	else if (outcome->tried > 1)
		pass->batch = Max((int) outcome->tried / 8, 1);
	else if (pass->end != InvalidBlockNumber)
		move_on(pass, outcome->beyond);
}

/* False if the term is over or being changed. */
static bool
try_work(Pass *pass, const Cutoff *cutoff, Outcome *outcome)
{
	MemoryContext caller = CurrentMemoryContext;
	Phase phase = pass->phase;
	volatile bool goes_on = true;

	PG_TRY();
	{
		sql_begin();
		MemoryContextSwitchTo(CurTransactionContext);
		goes_on = work(pass, cutoff, outcome);
		MemoryContextSwitchTo(caller);
		sql_commit();
		pass->failures = 0;
	}
	PG_CATCH();
	{
		const ErrorData *error;

		HOLD_INTERRUPTS();
		disable_all_timeouts(false);
		QueryCancelPending = false;
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		AbortOutOfAnyTransaction();
		MemoryContextSwitchTo(caller);
		RESUME_INTERRUPTS();
		outcome->rows = 0;
		outcome->dropped = NULL;
		report(pass, error, outcome);
		recover(pass, phase, error->sqlerrcode, outcome);
	}
	PG_END_TRY();
	if (goes_on && phase == PHASE_DROP)
		next_partition(pass);
	return goes_on;
}

static void
fit_batch(Pass *pass, const Outcome *outcome, int64 spent)
{
	if (pass->failures > 0 || outcome->tried == 0)
		return;
	if (spent > BATCH_US)
		pass->batch = Max((int) (outcome->tried * BATCH_US / spent), 1);
	else if (outcome->tried == pass->batch && spent < BATCH_US / 2)
		pass->batch = Min(pass->batch * 2, MOST_BATCH);
}

static int64
rest_after(Pass *pass, int64 spent)
{
	int64 rest = 0;

	if (is_over(pass))
	{
		if (pass->is_full)
			pass->full_pass_due = clock_now() + FULL_PASS_FACTOR * pass->fruitless_us;
		pass->phase = PHASE_PLAN;
		return Max(LEAST_REST_US, REST_FACTOR * pass->fruitless_us);
	}
	if (pass->phase == PHASE_PLAN)
		return LEAST_REST_US;
	if (pass->failures > 0)
		return Max(spent, Min(FAILURE_PAUSE_US * pass->failures, LEAST_REST_US));
	if ((pass->worked_us += spent) >= LEAST_PAUSE_US)
	{
		rest = Min(pass->worked_us, MOST_PAUSE_US);
		pass->worked_us = 0;
	}
	return rest;
}

Instant
retention_pass_step(Pass *pass, const Cutoff *cutoff)
{
	Outcome *outcome = palloc0(sizeof(Outcome));
	Instant began = clock_now();
	Phase phase = pass->phase;
	int64 spent;

	if (phase == PHASE_PLAN)
	{
		pass->is_full = began >= pass->full_pass_due;
		pass->is_clean = true;
		pass->cutoff_at = cutoff->taken_at;
		pass->fruitless_us = 0;
	}
	if (!try_work(pass, cutoff, outcome))
		return clock_now() + LEAST_REST_US;
	spent = clock_now() - began;
	if (outcome->dropped)
		ereport(LOG, errmsg("pglsn_kafka retention dropped partition %s", outcome->dropped));
	if (phase != PHASE_DROP && outcome->rows == 0 && pass->failures == 0)
		pass->fruitless_us += spent;
	pass->is_clean &= !outcome->problem;
	fit_batch(pass, outcome, spent);
	publish(pass, outcome);
	return clock_now() + rest_after(pass, spent);
}
