#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "server/sql.h"
#include "relay/deliver/letter_count.h"
#include "relay/deliver/tally.h"
#include "worker/report.h"
#include "worker/worker.h"

/* Sessions say when they commit a change, but not after PREPARE TRANSACTION. */
#define UNASKED_US (10 * USECS_PER_SEC)

/* Delivery waits meanwhile, so a slow count is followed by a rest of this many times its length. */
#define SLOW_US 20000
#define REST_FACTOR 50

static struct
{
	bool done;
	uint64 changes; /* RelayControl.letters_changed as of then */
	TimestampTz at;
	TimestampTz rest_until;
} last;

static bool
is_due(TimestampTz now)
{
	if (now < last.rest_until && now >= last.at)
		return false;
	return !last.done || last.changes != worker_control()->letters_changed ||
		   (report_entry->status.dead_letters_waiting > 0 && now - last.at > UNASKED_US);
}

void
letter_count_refresh(void)
{
	TimestampTz now = GetCurrentTimestamp();
	MemoryContext caller = CurrentMemoryContext;
	int64 spent;
	Oid table;

	if (!is_due(now))
		return;
	sql_begin();
	MemoryContextSwitchTo(CurTransactionContext);
	table = sql_own_table("dead_letters");
	last.changes = worker_control()->letters_changed;
	if ((last.done = OidIsValid(table) && ConditionalLockRelationOid(table, AccessShareLock)))
		tally_letters_waiting(
			strtoull(sql_value(sql("SELECT count(*) FROM pglsn_kafka.dead_letters")), NULL, 10));
	MemoryContextSwitchTo(caller);
	sql_commit();
	last.at = now;
	spent = GetCurrentTimestamp() - now;
	last.rest_until = now + (spent > SLOW_US || !last.done ? REST_FACTOR * spent : 0);
}
