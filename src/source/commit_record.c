/*
 * Reads a commit's transaction id and time from its record in this server's WAL. One
 * XLogReaderState serves the process for life, so that commits on one page of WAL cost one read.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlogreader.h"
#include "access/xlogutils.h"
#include "utils/memutils.h"

#include "source/commit_record.h"
#include "server/problem.h"

void
commit_record_read(XLogRecPtr lsn, TransactionId *xid, TimestampTz *time)
{
	static XLogReaderState *reader;
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	xl_xact_parsed_commit commit;
	char *problem = NULL;

	if (!reader)
		reader = XLogReaderAllocate(wal_segment_size, NULL,
									XL_ROUTINE(.page_read = read_local_xlog_page,
											   .segment_open = wal_segment_open,
											   .segment_close = wal_segment_close),
									NULL);
	if (!reader)
		PROBLEM_RAISE(OUT_OF_MEMORY);
	XLogBeginRead(reader, lsn);
	if (!XLogReadRecord(reader, &problem) || XLogRecGetRmid(reader) != RM_XACT_ID)
		PROBLEM_RAISE(COMMIT_UNREADABLE, LSN_FORMAT_ARGS(lsn),
					  problem ? problem : "it is another kind of record");
	MemoryContextSwitchTo(caller);
	ParseCommitRecord(XLogRecGetInfo(reader), (xl_xact_commit *) XLogRecGetData(reader), &commit);
	*xid = TransactionIdIsValid(commit.twophase_xid) ? commit.twophase_xid : XLogRecGetXid(reader);
	*time = commit.xact_time;
}
