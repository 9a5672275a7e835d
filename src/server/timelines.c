/*
 * Reads the timeline's history file once, and WAL files directly.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "port/pg_crc32c.h"
#include "replication/syncrep.h"
#include "replication/walsender_private.h"
#include "storage/fd.h"
#include "utils/memutils.h"

#include "server/compat.h"
#include "server/timelines.h"
#include "server/packing.h"

/* The record's header, the header of its data, and the commit time. */
#define SMALLEST_COMMIT_RECORD (SizeOfXLogRecord + 2 + sizeof(TimestampTz))

/* A primary stays on one timeline for as long as it runs. */
List *
timelines_list(void)
{
	static List *known;

	if (!known)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		known = readTimeLineHistory(compat_timeline());
		MemoryContextSwitchTo(caller);
	}
	return known;
}

const TimeLineHistoryEntry *
timelines_find(const List *timelines, TimeLineID timeline)
{
	foreach_ptr(const TimeLineHistoryEntry, entry, timelines)
		if (entry->tli == timeline)
			return entry;
	return NULL;
}

uint32
timelines_history_name(uint64 system_identifier, TimeLineID timeline, uint32 rewinds)
{
	uint64 system = pg_hton64(system_identifier);
	uint32 rest[] = {pg_hton32(timeline), pg_hton32(rewinds)};
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, &system, sizeof(system));
	COMP_CRC32C(crc, rest, rewinds ? sizeof(rest) : sizeof(rest[0]));
	FIN_CRC32C(crc);
	return crc;
}

uint32
timelines_history_of_commit(XLogRecPtr commit_lsn)
{
	return timelines_history_name(GetSystemIdentifier(),
								  tliOfPointInHistory(commit_lsn, timelines_list()), 0);
}

TimeLineID
timelines_of_segment(XLogRecPtr lsn)
{
	return tliOfPointInHistory(lsn | (XLogRecPtr) (wal_segment_size - 1), timelines_list());
}

/* Within one page. */
static bool
read_wal(XLogRecPtr lsn, char *bytes, size_t length)
{
	XLogSegNo segment;
	char path[MAXPGPATH];
	int descriptor;
	bool complete;

	XLByteToSeg(lsn, segment, wal_segment_size);
	XLogFilePath(path, timelines_of_segment(lsn), segment, wal_segment_size);
	if (lsn + length > compat_wal_end() ||
		(descriptor = OpenTransientFile(path, O_RDONLY | PG_BINARY)) < 0)
		return false;
	complete = pread(descriptor, bytes, length, (off_t) XLogSegmentOffset(lsn, wal_segment_size)) ==
			   (ssize_t) length;
	CloseTransientFile(descriptor);
	return complete;
}

uint32
timelines_fingerprint(XLogRecPtr commit_lsn)
{
	char bytes[SMALLEST_COMMIT_RECORD];
	size_t first = Min(sizeof(bytes), XLOG_BLCKSZ - commit_lsn % XLOG_BLCKSZ);
	XLogRecPtr rest = commit_lsn + first;
	pg_crc32c crc;

	rest += XLogSegmentOffset(rest, wal_segment_size) ? SizeOfXLogShortPHD : SizeOfXLogLongPHD;
	if (!read_wal(commit_lsn, bytes, first) ||
		(first < sizeof(bytes) && !read_wal(rest, bytes + first, sizeof(bytes) - first)))
		return 0;
	INIT_CRC32C(crc);
	COMP_CRC32C(crc, bytes, sizeof(bytes));
	FIN_CRC32C(crc);
	return crc | 1;
}

bool
timelines_is_replicated(XLogRecPtr lsn)
{
	if (SyncRepStandbyNames && SyncRepStandbyNames[0])
	{
		XLogRecPtr flushed;

		LWLockAcquire(SyncRepLock, LW_SHARED);
		flushed = WalSndCtl->lsn[SYNC_REP_WAIT_FLUSH];
		LWLockRelease(SyncRepLock);
		if (flushed < lsn)
			return false;
	}
	return compat_standbys_have(lsn);
}
