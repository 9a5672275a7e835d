/*
 * What is remembered of each waiting mark only spares work. A new relay starts without it, and
 * waits the two seconds again.
 */
#include "postgres.h"

#include "access/transam.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

#include "relay/deliver/topic_watch.h"
#include "relay/snapshot/auto_snapshots.h"
#include "store/capture_state.h"
#include "store/snapshot_jobs.h"
#include "store/sources.h"

#define QUIET_US SECONDS(2)
#define RETRY_US MILLISECONDS(500)

/* How soon a refusal is looked at again, unless the topic's policy changes. */
#define REFUSED_US SECONDS(30)

/* Delivery waits meanwhile, so after this long the other tables are left for the next call. */
#define TURN_US MILLISECONDS(20)

/* A mark that calls for a snapshot. */
typedef struct Wish
{
	int64 mark;
	Instant due;
	TransactionId horizon; /* those that were open when the mark was first seen lie before this */
	bool was_refused;
	CleanupPolicy policy; /* at that refusal */
} Wish;

static HTAB *wishes;

static const char *
refusal_of_topic(const Description *table, CleanupPolicy policy)
{
	switch (policy)
	{
		case POLICY_UNKNOWN:
			return "Kafka does not say whether the topic is compacted; grant DescribeConfigs on it";
		case POLICY_NO_TOPIC:
			return settings_relay.new_topics[0] && capture_can_be_compacted(table->capture)
					   ? NULL
					   : "the topic does not exist; create it with cleanup.policy=compact";
		case POLICY_DELETE:
			return "the topic is not compacted; set its cleanup.policy to compact";
		default:
			return NULL;
	}
}

/* Why no snapshot may start, or NULL. The topic's policy is NULL while Kafka has not answered. */
static const char *
refusal_of(const Description *table, const TableMeasure *measure, const CleanupPolicy *policy)
{
	if (settings_relay.auto_snapshot_limit_kb == 0)
		return "pglsn_kafka.auto_snapshot_limit is 0";
	if (!measure->has_unique_key)
		return "the table's records have no unique key";
	if (measure->bytes > (int64) settings_relay.auto_snapshot_limit_kb * 1024)
		return "the table is larger than pglsn_kafka.auto_snapshot_limit";
	return policy ? refusal_of_topic(table, *policy) : NULL;
}

/* A snapshot of no rows is done as soon as it begins. False if the table has a page by now. */
static bool
mend_empty(Upstream *upstream, const Description *table)
{
	Mending mending = stale_marks_begin_mending();
	TableMeasure measure;

	if (!UPSTREAM_ASK(upstream, measure_table, table, &measure) || measure.has_pages)
		return false;
	stale_marks_add_mending(table->table.oid, MENDING_ROWS, &mending);
	return true;
}

static void
note_refusal(const CaptureState *state, const char *refusal)
{
	if (state->refusal && strcmp(state->refusal, refusal) == 0)
		return;
	stale_marks_note(state->table, MENDING_REFUSED, refusal);
	ereport(LOG,
			errmsg("pglsn_kafka starts no snapshot of stale table %s, because %s", state->name,
				   refusal),
			errhint("See pglsn_kafka.capture_stats."));
}

/* Returns whether it has refused. */
static bool
decide(Upstream *upstream, const CaptureState *state, const CleanupPolicy *policy)
{
	const Description *table = sources_recorded(state->table);
	TableMeasure measure;
	const char *refusal;

	if (!table || !table->capture || !UPSTREAM_ASK(upstream, measure_table, table, &measure) ||
		(!measure.has_pages && mend_empty(upstream, table)))
		return false;
	if ((refusal = refusal_of(table, &measure, policy)))
		note_refusal(state, refusal);
	else if (policy && snapshot_jobs_try_add(state->table, measure.rows))
		ereport(LOG, errmsg("pglsn_kafka starts a snapshot of table %s", state->name),
				errdetail("Its topic may differ from it: %s.", (char *) linitial(state->texts)));
	return refusal != NULL;
}

/* Moves the mark's wish into `next`, or makes one. */
static void
carry_over(HTAB *next, int64 mark, Instant now)
{
	const Wish *known = wishes ? hash_search(wishes, &mark, HASH_FIND, NULL) : NULL;
	Wish *wish = hash_search(next, &mark, HASH_ENTER, NULL);

	*wish = known ? *known
				  : (Wish){.mark = mark, .due = now + QUIET_US, .horizon = ReadNextTransactionId()};
}

/*
 * Renaming an enum's label does not wait for a table's writers. One that began before the rename
 * has the old label in the WAL, and if it committed after the snapshot, its record would be last.
 */
static bool
awaits_writers(const CaptureState *state, const Wish *wish)
{
	return (state->unmended & STALE_ONLY(STALE_TYPE_CHANGED)) &&
		   TransactionIdPrecedes(GetLatestSnapshot()->xmin, wish->horizon);
}

static void
tend_wish(Upstream *upstream, const CaptureState *state, Wish *wish, Instant now)
{
	CleanupPolicy policy = POLICY_UNKNOWN;
	bool has_policy = topic_watch_policy(state->topic, &policy);

	if (wish->was_refused && has_policy && policy != wish->policy)
		wish->due = now;
	if (now < wish->due || clock_now() - now > TURN_US)
		return;
	if (awaits_writers(state, wish))
	{
		note_refusal(state, "a transaction from before the type's change is still open");
		wish->due = now + 2 * RETRY_US;
		return;
	}
	wish->was_refused = decide(upstream, state, has_policy ? &policy : NULL);
	wish->policy = policy;
	wish->due = now + (wish->was_refused ? REFUSED_US : RETRY_US);
}

/* The tables that have waited longest come first, so that none is left out for good. */
static int
compare_dues(const ListCell *a, const ListCell *b)
{
	const Wish *first =
		hash_search(wishes, &((CaptureState *) lfirst(a))->wants_snapshot, HASH_FIND, NULL);
	const Wish *second =
		hash_search(wishes, &((CaptureState *) lfirst(b))->wants_snapshot, HASH_FIND, NULL);

	return (first->due > second->due) - (first->due < second->due);
}

Instant
auto_snapshots_tend(Upstream *upstream, const List *states, Instant now)
{
	HASHCTL control = {.keysize = sizeof(int64), .entrysize = sizeof(Wish)};
	HTAB *next = hash_create("wishes", 16, &control, HASH_ELEM | HASH_BLOBS);
	Instant due = INSTANT_NEVER;
	List *waiting = NIL;

	foreach_ptr(CaptureState, state, states)
		if (state->wants_snapshot)
		{
			carry_over(next, state->wants_snapshot, now);
			waiting = lappend(waiting, state);
		}
	if (wishes)
		hash_destroy(wishes);
	wishes = next;
	list_sort(waiting, compare_dues);
	foreach_ptr(const CaptureState, state, waiting)
	{
		Wish *wish = hash_search(wishes, &state->wants_snapshot, HASH_FIND, NULL);

		tend_wish(upstream, state, wish, now);
		due = Min(due, wish->due);
	}
	return due;
}
