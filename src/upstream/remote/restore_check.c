/*
 * Each question opens a stream of its own, reads as far as the first commit, and confirms nothing.
 * A commit is recognised by its LSN and a hash of its time and transaction id.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "upstream/remote/link.h"
#include "upstream/remote/restore_check.h"
#include "worker/report.h"
#include "worker/worker.h"
#include "source/stream.h"

#define RELEASE_US SECONDS(5)
#define STALL_US SECONDS(5)

CommitFingerprint
restore_check_fingerprint_of(const Change *begin)
{
	uint64 time = (uint64) begin->commit_time;

	return (CommitFingerprint){
		begin->lsn,
		(murmurhash32((uint32) time ^ murmurhash32(time >> 32)) ^ murmurhash32(begin->xid)) | 1};
}

/*
 * Waits until the slot is free. The walsender may be in the middle of a transaction, and notices
 * that we have gone only when it next writes.
 */
static void
close_stream(RemoteLink *link, Stream *stream)
{
	int reader = stream_channel(stream)->pid;
	Instant since = clock_now();

	stream_close(stream);
	while (remote_link_read_status(link)->slot.active_pid == reader &&
		   clock_now() - since < RELEASE_US)
		worker_sleep(5);
}

/* The first commit from `start` on and before `end`, which the WAL has reached; or all zeros. */
static CommitFingerprint
first_commit(RemoteLink *link, XLogRecPtr start, XLogRecPtr end)
{
	TableName nothing = {InvalidOid, EXTENSION_NAME, "nothing"};
	TableFilter filter = {.names = list_make1(&nothing),
						  .message_prefixes = list_make1(EXTENSION_NAME ".nothing"),
						  .publication = link->rules->publication};
	Stream *stream = stream_open(remote_link_open_channel(&link->upstream, link->plugin),
								 link->slot, start, &filter);
	Instant since = clock_now();
	Silence silence = {0};
	Change change;

	for (;;)
		if (!stream_next(stream, &change))
		{
			const Problem *wait;

			upstream_await_news(stream);
			remote_link_idle(link);
			remote_link_heed_silence(link, &silence, stream_channel(stream), true, clock_now());
			if (clock_now() - since > STALL_US &&
				(wait = remote_link_standby_wait(&link->upstream, end)))
				report_problem(wait);
		}
		else if (change.kind == CHANGE_BEGIN || change.lsn >= end)
			break;
	close_stream(link, stream);
	return change.kind == CHANGE_BEGIN && change.lsn < end ? restore_check_fingerprint_of(&change)
														   : (CommitFingerprint){0};
}

uint32
restore_check_find(RemoteLink *link, XLogRecPtr commit_lsn)
{
	if (commit_lsn >= remote_link_read_status(link)->wal_end)
		return 0;
	return first_commit(link, commit_lsn, commit_lsn + 1).fingerprint;
}

bool
restore_check_holds(RemoteLink *link, const PositionFile *file, XLogRecPtr confirmed)
{
	const CommitFingerprint *last = &file->last_commit;
	XLogRecPtr rest = Max(confirmed, last->lsn + 1);

	if (last->fingerprint && last->lsn >= confirmed &&
		restore_check_find(link, last->lsn) != last->fingerprint)
		return false;
	return rest >= file->delivered || !first_commit(link, rest, file->delivered).lsn;
}
