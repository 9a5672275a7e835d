/*
 * A review of 2,000 tables takes tens of milliseconds, and delivery waits meanwhile. So it is made
 * when there is a reason, and otherwise only every few seconds. Whatever changes a table's state
 * commits a row, and so moves the host's WAL. In each second in which that has moved, the relay
 * looks at capture_state_fingerprint(), and reviews if that has changed.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/memutils.h"

#include "relay/capture_review.h"
#include "relay/deliver/tally.h"
#include "relay/deliver/topic_watch.h"
#include "relay/snapshot/auto_snapshots.h"
#include "relay/start/start_marks.h"
#include "server/sql.h"
#include "store/capture_state.h"
#include "store/snapshot_jobs.h"
#include "worker/worker.h"

#define INTERVAL_US SECONDS(1)
#define IDLE_US SECONDS(10)
#define SWEEP_US SECONDS(60)

/* Delivery waits during a review, so each is followed by a rest of so many times its length. */
#define REST_FACTOR 30

/* The last review, and how things stood just before it. */
static struct
{
	bool is_done;
	bool was_streaming;
	bool has_captures;
	uint64 fingerprint;
	XLogRecPtr wal; /* at the last look at the fingerprint */
	Instant looked_at;
	uint64 nudges;
	uint64 policy_changes;
	Instant at;
	Instant rest_until;
	Instant wishes_due;
	Instant swept_at;
} last;

static bool
has_changed(Instant now)
{
	MemoryContext caller;
	bool differs;

	if (now - last.looked_at < INTERVAL_US || last.wal == GetXLogInsertRecPtr())
		return false;
	last.looked_at = now;
	last.wal = GetXLogInsertRecPtr();
	caller = sql_enter();
	differs = stale_marks_try_lock() && capture_state_fingerprint() != last.fingerprint;
	sql_leave(caller);
	return differs;
}

static bool
is_due(bool is_streaming, bool has_captures, Instant now)
{
	if (now < last.rest_until)
		return false;
	if (!last.is_done || last.was_streaming != is_streaming ||
		last.nudges != worker_control()->nudges)
		return true;

	/* A session that makes a capture nudges the relay, unless it commits by COMMIT PREPARED. */
	if (!last.has_captures && !has_captures)
		return false;
	if (now >= last.wishes_due || last.policy_changes != topic_watch_policy_changes())
		return true;
	return now - last.at >= IDLE_US || has_changed(now);
}

static void
act_on(const List *states, Upstream *upstream, Instant now)
{
	last.wishes_due = auto_snapshots_tend(upstream, states, clock_now());
	capture_state_tidy(states);
	if (now - last.swept_at < SWEEP_US)
		return;
	snapshot_jobs_remove_past_repairs();
	last.swept_at = now;
}

static void
review(Upstream *upstream, Instant now)
{
	List *states = NIL;

	if (upstream)
		start_marks_compare_settings();
	sql_begin();
	last.wishes_due = INSTANT_NEVER;
	if ((last.is_done = stale_marks_try_lock()))
	{
		last.fingerprint = capture_state_fingerprint();
		states = capture_state_read_all();
	}
	if (last.is_done && upstream)
		act_on(states, upstream, now);
	sql_commit();
	if (!last.is_done)
		return;
	last.has_captures = states != NIL;
	topic_watch_follow(states);
	tally_captures(states);
}

void
capture_review_tend(Upstream *upstream, bool has_captures, Instant now)
{
	MemoryContext context, caller;

	if (!is_due(upstream != NULL, has_captures, now))
		return;
	last.was_streaming = upstream != NULL;
	last.nudges = worker_control()->nudges;
	last.policy_changes = topic_watch_policy_changes();
	last.at = now = clock_now();
	context = AllocSetContextCreate(CurrentMemoryContext, "capture review", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	review(upstream, now);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	last.rest_until = now + (last.is_done ? REST_FACTOR * (clock_now() - now) : INTERVAL_US);
}
