#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/latch.h"

#include "upstream/remote/link.h"
#include "upstream/remote/restore_check.h"
#include "worker/report.h"
#include "worker/worker.h"
#include "source/stream.h"

#define NUDGE_MS 200
#define RELEASE_US SECONDS(5)
#define STALL_US SECONDS(5)

CommitFingerprint
restore_check_witness(const Change *begin)
{
	uint64 time = (uint64) begin->commit_time;

	return (CommitFingerprint){
		begin->lsn,
		(murmurhash32((uint32) time ^ murmurhash32(time >> 32)) ^ murmurhash32(begin->xid)) | 1};
}

static void
await_news(Stream *stream)
{
	if (WaitLatchOrSocket(MyLatch,
						  WL_LATCH_SET | WL_SOCKET_READABLE | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						  stream_channel(stream)->socket, NUDGE_MS, PG_WAIT_EXTENSION) &
		WL_TIMEOUT)
		stream_confirm(stream, InvalidXLogRecPtr);
	ResetLatch(MyLatch);
	remote_link_idle();
}

/* The walsender may be in the middle of a transaction, and notices only when it next writes. */
static void
close_stream(Stream *stream)
{
	int reader = stream_channel(stream)->pid;
	Instant since = clock_now();

	stream_close(stream);
	while (remote_link_read_status()->slot.active_pid == reader && clock_now() - since < RELEASE_US)
		worker_sleep(5);
}

/* The first commit from `start` on and before `end`, which the WAL has reached; or all zeros. */
static CommitFingerprint
first_commit(XLogRecPtr start, XLogRecPtr end)
{
	TableName nothing = {InvalidOid, EXTENSION_NAME, "nothing"};
	TableFilter interest = {.names = list_make1(&nothing),
							.message_prefixes = list_make1(EXTENSION_NAME ".nothing"),
							.publication = remote_link.rules->publication};
	Stream *stream = stream_open(remote_link_open_channel(remote_link.plugin), remote_link.slot,
								 start, &interest);
	Instant since = clock_now();
	Silence silence = {0};
	Change change;

	for (;;)
		if (!stream_next(stream, &change))
		{
			await_news(stream);
			remote_link_heed_silence(&silence, stream_channel(stream), true, clock_now());
			if (remote_link.status.standbys_reached < end && clock_now() - since > STALL_US)
				report_trouble(RELAY_RETRYING, "standbys", remote_link_describe_standby_wait());
		}
		else if (change.kind == CHANGE_BEGIN || change.lsn >= end)
			break;
	close_stream(stream);
	return change.kind == CHANGE_BEGIN && change.lsn < end ? restore_check_witness(&change)
														   : (CommitFingerprint){0};
}

uint32
restore_check_fingerprint(XLogRecPtr commit_lsn)
{
	if (commit_lsn >= remote_link_read_status()->wal_end)
		return 0;
	return first_commit(commit_lsn, commit_lsn + 1).fingerprint;
}

bool
restore_check_holds(const PositionFile *file, XLogRecPtr confirmed)
{
	const CommitFingerprint *witness = &file->witness;
	XLogRecPtr rest = Max(confirmed, witness->lsn + 1);

	if (witness->fingerprint && witness->lsn >= confirmed &&
		restore_check_fingerprint(witness->lsn) != witness->fingerprint)
		return false;
	return rest >= file->delivered || !first_commit(rest, file->delivered).lsn;
}
