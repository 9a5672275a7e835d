/*
 * Runs in the relay. A term is `approved` for the worker only once the relay has recorded any gap
 * at its start. Before that, the relay's position may lie beyond rows that nobody has read, while
 * the stop for them is yet to be written.
 */
#include "postgres.h"

#include "catalog/lookup.h"
#include "retention/retention.h"
#include "worker/report.h"
#include "retention/review.h"
#include "worker/worker.h"
#include "server/encoding.h"
#include "server/sql.h"

/*
 * A session tells the relay when it commits a change, but COMMIT PREPARED does not. So the relay
 * also looks by itself, this often.
 */
#define UNASKED_US SECONDS(10)
#define LOCKED_OUT_US MILLISECONDS(200)

static struct
{
	bool is_reading;
	uint64 changes; /* RelayControl.retention_changed as of the last try */
	Instant due;
} review;

void
retention_review_gap(const char *reason)
{
	MemoryContext caller = sql_enter();

	retention_stop_all(reason);
	sql_leave(caller);
	review.due = 0;
	retention_review_refresh();
}

void
retention_review_approve(void)
{
	review.is_reading = true;
	review.due = 0;
	retention_review_refresh();
}

/* Replaces the list in shared memory. A table that was in it before keeps its counters. */
static void
publish(const List *retentions)
{
	RelayStatus *status = &report_entry->status;
	int count = Min(list_length(retentions), SHARED_MAX_RETENTIONS);
	RetentionStatus *next = palloc0(sizeof(RetentionStatus) * count);
	int worker;

	for (int i = 0; i < count; i++)
	{
		const Retention *retention = list_nth(retentions, i);

		next[i].source = retention->source;
		next[i].term = retention->term;
		next[i].stopped = retention->stop != NULL;
		next[i].approved = review.is_reading && !retention->stop;
		encoding_publish(next[i].table, sizeof(next[i].table), lookup_name(retention->source));
	}
	shared_lock(LW_EXCLUSIVE);
	for (int i = 0; i < count; i++)
	{
		const RetentionStatus *old = shared_find_retention(status, next[i].source);

		if (old)
			next[i].progress = old->progress;
		if (old && old->term != next[i].term)
			next[i].progress.problem[0] = '\0';
	}
	memcpy(status->retentions, next, sizeof(RetentionStatus) * count);
	status->retention_count = count;
	worker = report_entry->control.retention_pid;
	if (!worker && count > 0)
		worker = shared->launcher_pid;
	shared_unlock();
	shared_wake(worker);
}

void
retention_review_refresh(void)
{
	Instant now = clock_now();
	MemoryContext caller;

	if (now < review.due && review.changes == worker_control()->retention_changed)
		return;
	review.changes = worker_control()->retention_changed;
	review.due = now + LOCKED_OUT_US;
	caller = sql_enter();
	if (sql_try_lock_own_table("retention") && sql_try_lock_own_table("retention_state"))
	{
		publish(retention_list());
		review.due = now + UNASKED_US;
	}
	sql_leave(caller);
}
