/*
 * The server's own page reader makes a system call for each page of 8 kB. This one reads as much as
 * 256 kB at a time, and serves pages from that.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogutils.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/walwriter.h"

#include "decoder/wal_reader.h"
#include "server/compat.h"
#include "server/timelines.h"
#include "server/wakeup.h"
#include "server/workers.h"

#define CHUNK_SIZE (256 * 1024)
#define DOZE_MS 5
#define DEEP_MS 1000

/* An asynchronous commit is flushed within this many times wal_writer_delay, and wakes nobody. */
#define WRITER_ROUNDS 3

void
wal_reader_init(WalReader *reader, RelayLink *link)
{
	*reader = (WalReader){.link = link, .chunk = palloc(CHUNK_SIZE)};
}

static void
sleep_until_more(WalReader *reader, uint32 pings)
{
	XLogRecPtr inserted = GetXLogInsertRecPtr();
	Instant now = clock_now();
	bool quiet = inserted == reader->inserted;
	bool deep;

	if (!quiet)
		reader->inserted_at = now;
	reader->inserted = inserted;
	deep = quiet && (inserted <= reader->flushed ||
					 now >= clock_after(reader->inserted_at, WRITER_ROUNDS * WalWriterDelay));
	relay_link_caught_up(reader->link, pings, quiet);
	wakeup_set_sleep(deep ? SLEEP_DEEP : SLEEP_DOZING);

	/*
	 * Sending to the relay may have reset the latch and so swallowed a wake-up. Look again at
	 * everything that sets the latch, and sleep only if none of it has changed.
	 */
	if (compat_wal_end() == reader->flushed && wakeup_pings() == pings &&
		(!deep || GetXLogInsertRecPtr() == inserted))
		WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
				  deep ? DEEP_MS : DOZE_MS, PG_WAIT_EXTENSION);
	wakeup_set_sleep(SLEEP_NONE);
}

/*
 * Waits until the WAL up to `needed` may be read. `flushed` is not raised while the standbys are
 * awaited, or on a busy server they would never reach it.
 */
static void
await_wal(WalReader *reader, XLogRecPtr needed)
{
	while (reader->readable < needed)
	{
		uint32 pings;

		ResetLatch(MyLatch);
		pings = wakeup_pings();
		relay_link_listen(reader->link);
		(void) workers_heed_reload();
		if (reader->flushed < needed && (reader->flushed = compat_wal_end()) < needed)
			sleep_until_more(reader, pings);
		else if (!compat_slot_is_failover(MyReplicationSlot) ||
				 compat_standbys_have(reader->flushed))
			reader->readable = reader->flushed;
		else
		{
			relay_link_caught_up(reader->link, pings, false);
			compat_await_standbys(reader->flushed, DEEP_MS);
		}
	}
}

/*
 * Reads ahead from `page`, but only within its segment, since the next may be of another timeline.
 */
static void
read_chunk(WalReader *reader, XLogReaderState *state, XLogRecPtr page)
{
	XLogRecPtr segment_end = page - XLogSegmentOffset(page, wal_segment_size) + wal_segment_size;
	XLogRecPtr end = Min(Min(page + CHUNK_SIZE, segment_end), reader->readable);
	TimeLineID timeline = timelines_of_segment(page);
	WALReadError error;
	XLogSegNo segment;

	Assert(page < end && reader->readable <= reader->flushed);
	if (!WALRead(state, reader->chunk, page, end - page, timeline, &error))
		WALReadRaiseError(&error);

	/* A file that was recycled meanwhile reads without an error. */
	XLByteToSeg(page, segment, wal_segment_size);
	CheckXLogRemoved(segment, timeline);
	reader->chunk_start = page;
	reader->chunk_end = end;
}

int
wal_reader_read_page(WalReader *reader, XLogReaderState *state, XLogRecPtr page, int needed,
					 char *into)
{
	int count;

	if (page < reader->chunk_start || page + needed > reader->chunk_end)
	{
		await_wal(reader, page + needed);
		(void) workers_heed_reload();
		relay_link_keep_up(reader->link);
		read_chunk(reader, state, page);
	}
	count = (int) Min(reader->chunk_end - page, XLOG_BLCKSZ);
	Assert(count >= needed);

	/* GCC would expand a memcpy() of this bounded size into an instruction that is slower. */
	memmove(into, reader->chunk + (page - reader->chunk_start), count);
	return count;
}
