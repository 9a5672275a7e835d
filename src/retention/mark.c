#include "postgres.h"

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "retention/mark.h"
#include "server/sql.h"

/* The next record would begin after a page's header, but no reader of the last one gets so far. */
static XLogRecPtr
end_of_last_record(void)
{
	XLogRecPtr lsn = GetXLogInsertRecPtr();

	if (XLogSegmentOffset(lsn, wal_segment_size) == SizeOfXLogLongPHD)
		return lsn - SizeOfXLogLongPHD;
	return lsn % XLOG_BLCKSZ == SizeOfXLogShortPHD ? lsn - SizeOfXLogShortPHD : lsn;
}

Mark *
retention_mark_take(void)
{
	static uint64 taken;
	TimestampTz now = GetCurrentTimestamp();
	Snapshot snapshot;
	Mark *mark;

	sql_begin();
	snapshot = GetActiveSnapshot();
	mark = MemoryContextAllocZero(TopMemoryContext,
								  offsetof(Mark, running) +
									  sizeof(TransactionId) * (snapshot->xcnt + snapshot->subxcnt));
	mark->number = ++taken;
	mark->taken_at = now;
	mark->lsn = end_of_last_record();

	/* Without the full list of subtransactions, any id since the oldest running one may be one. */
	mark->xmax = snapshot->suboverflowed ? snapshot->xmin : snapshot->xmax;
	for (uint32 i = 0; !snapshot->suboverflowed && i < snapshot->xcnt; i++)
		mark->running[mark->running_count++] = snapshot->xip[i];
	for (int i = 0; !snapshot->suboverflowed && i < snapshot->subxcnt; i++)
		mark->running[mark->running_count++] = snapshot->subxip[i];
	qsort(mark->running, mark->running_count, sizeof(TransactionId), xidComparator);
	sql_commit();

	/* The relay reads only what is flushed. */
	XLogFlush(mark->lsn);
	return mark;
}

/*
 * Freezing proves nothing, since an undelivered row can be frozen too. But it leaves the id in
 * place, where it can grow too old to compare. So the question is whether the id lies between the
 * mark and now. An ancient one that falls there by chance only waits for a later mark.
 */
bool
retention_mark_saw(const Mark *mark, TransactionId writer, Snapshot now)
{
	if (!TransactionIdIsNormal(writer))
		return true;
	if ((uint32) (writer - mark->xmax) < (uint32) (now->xmax - mark->xmax))
		return false;
	return !bsearch(&writer, mark->running, mark->running_count, sizeof(TransactionId),
					xidComparator);
}
