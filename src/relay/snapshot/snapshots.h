/*
 * Snapshots: sending the rows that a captured table already has, while its changes keep streaming.
 *
 * A snapshot is a job in pglsn_kafka.snapshot_jobs. The relay has a worker (snapshot/worker.c) read
 * the job's rows, a chunk at a time. The rows pass through shared memory, never through the WAL,
 * and no transaction stays open from one chunk to the next.
 *
 * WHY A CHUNK IS NEVER OLDER THAN THE STREAM
 *
 * A consumer keeps the last record of each key. A row that was read before an update and sent after
 * it would undo that update for good. So each chunk gets a place in the stream, its mark, and the
 * invariant is: a chunk's rows are sent as they were when its mark committed.
 *
 *   1. The relay looks where the WAL ends, and asks for a chunk. It will note each change to the
 *      table that commits beyond that place.
 *   2. The worker waits until it can see every commit that is in the WAL, and reads the rows.
 *   3. The worker hands them over, then commits the mark together with a row in snapshot_chunks.
 *   4. The stream comes to the mark. The relay applies the noted changes to the rows (chunk.h),
 *      and sends the rows as the events of the mark's transaction (chunk_mark.h).
 *
 * A change that committed before step 1 is in the rows, by step 2. A later change is noted if it
 * commits before the mark, and is sent after the rows if it commits after the mark. So only the
 * changes of the moment that the query takes are kept, however far the stream is behind. In this
 * example, u is an update, d a delete, and r a row that the snapshot has read:
 *
 *   relay    starts noting, asks
 *   worker   reads (k1, 10) (k2, 20) (k3, 30)
 *   session  commits k1 = 11, and deletes k2
 *   worker   commits the mark
 *   session  commits k3 = 31
 *   Kafka    u(k1, 11)  d(k2)  r(k1, 11)  r(k3, 30)  u(k3, 31)
 *
 * The next chunk's step 1 can come in the middle of step 4, once the changes are applied. So the
 * worker reads that chunk while the relay makes records of this one. The relay takes nothing from
 * the stream meanwhile, so no change goes unnoted, and only one chunk at a time awaits its mark.
 *
 * HOW A SNAPSHOT RESUMES AFTER A CRASH
 *
 * A chunk's row in snapshot_chunks says where the next chunk starts. The invariant is: if such a
 * row remains once the relay's position has passed its mark, that chunk was delivered. The rows of
 * a chunk die with the relay. So a relay that meets a mark without having its rows deletes the
 * chunk's row, and keeps its position before the mark until that has committed. And before it
 * starts a worker, it reads to the end of the WAL, so that it has met every mark. The worker then
 * goes on after the last chunk whose row remains.
 *
 *   worker       commits the marks of chunks A, B and C
 *   relay        delivers A, moves its position past A's mark, and crashes
 *   next relay   meets the marks of B and C without their rows, and gives both chunks up
 *   next worker  finds only A in snapshot_chunks, and reads on from where A ended
 *
 * B is read again even if Kafka had all of it, and even if B had finished the job. After a crash
 * the stream can replay changes from before B's mark, and those would overwrite B's newer rows in
 * Kafka.
 *
 * A chunk that cannot be brought up to date, as after a TRUNCATE or a change to the table's
 * description, is given up in the same way.
 *
 * STATES
 *
 *   IDLE        -> CATCHING_UP  a job is due, no earlier worker is left, and the last job's chunks
 *                               are delivered or have been held up for some seconds
 *   CATCHING_UP -> READING      the stream has passed all marks, and lost chunks' rows are deleted
 *   READING     -> IDLE         the job is done or must give way, its worker has ended, or a chunk
 *                               is given up
 */
#ifndef PGLSN_RELAY_SNAPSHOT_SNAPSHOTS_H
#define PGLSN_RELAY_SNAPSHOT_SNAPSHOTS_H

#include "common/clock.h"
#include "relay/snapshot/chunk.h"
#include "relay/snapshot/snapshot_exchange.h"
#include "server/worker_link.h"
#include "upstream/upstream.h"

typedef enum SnapshotState
{
	SNAPSHOTS_IDLE,
	SNAPSHOTS_CATCHING_UP,
	SNAPSHOTS_READING
} SnapshotState;

/* What decides how large the next chunk may be, and how soon it is asked for. */
typedef struct SnapshotPace
{
	size_t row_bytes;	 /* of a record in the last chunk, on average; 0 before the first */
	int most_on_the_way; /* chunks, unless an outbox is busy */
	Instant outbox_at;	 /* when an event that is not a captured table's was last seen */
	bool saw_outbox;	 /* since outbox_at was last set */
	Instant asked_at;
	Instant ask_at;
} SnapshotPace;

/* One that is all zeros but for its upstream is idle. */
typedef struct Snapshots
{
	Upstream *upstream;
	SnapshotState state;
	int64 job; /* the present one, or while idle the last */
	Oid table;
	Instant look_at; /* when to look in snapshot_jobs next */
	uint64 nudges;	 /* RelayControl.nudges at the last look; a session that adds a job raises it */
	bool lacks_worker;

	XLogRecPtr catch_up_to; /* no earlier worker's mark lies beyond this */

	/* Once catalog_writer_settled() is this much, the rows of all lost chunks are deleted. */
	uint64 forgotten_by;
	bool has_none_reopened; /* no finished job has lost its last chunk; see snapshot_jobs_next() */

	WorkerLink *link; /* only while READING */
	bool wants_rows;  /* false once the job has sent its last chunk, or must give way */
	Chunk *awaited;	  /* asked for, and the stream has yet to come to its mark */
	List *sent;		  /* of Chunk, until delivered; with its rows while the mark can come again */
	SnapshotRequest request; /* the next one, which gathers the progress meanwhile */
	SnapshotPace pace;
	XLogRecPtr asked_lsn; /* the end of the WAL at step 1 */

	/* For telling why a job does not advance */
	Instant moved_at; /* when the job was taken up, or a chunk of it was last sent */
	Instant told_at;
	int64 spoilt_job; /* whose last chunks were spoilt, so many in a row, the last at that time */
	int spoilt_chunks;
	Instant spoilt_at;
} Snapshots;

/* How things stand with the rest of the relay. */
typedef struct SnapshotFacts
{
	bool has_captures;
	XLogRecPtr received; /* how far the stream has been read */

	/* With exactly_once, Kafka has committed all events before this; otherwise the highest LSN. */
	XLogRecPtr committed;
} SnapshotFacts;

/* Call it each turn, outside a transaction. True if the stream should be asked for a keepalive. */
extern bool snapshots_tend(Snapshots *snapshots, const SnapshotFacts *relay, Instant now);

/* When snapshots_tend() next has work for which nothing will wake the relay. */
extern Instant snapshots_due(const Snapshots *snapshots);

/* The rest is for the stream reader. It tells of each captured change, suppressed or not. */
extern void snapshots_note_change(Snapshots *snapshots, const Captured *captured,
								  const CapturedChange *change, XLogRecPtr commit_lsn);

static inline void
snapshots_note_outbox_event(Snapshots *snapshots)
{
	snapshots->pace.saw_outbox = true;
}

/*
 * The table's description has changed, or with InvalidOid the stream begins again. Either makes the
 * changes that were noted for an awaited chunk useless, so that chunk is given up.
 */
extern void snapshots_invalidate(Snapshots *snapshots, Oid table);

/* The chunk that this mark is for, with its rows as they were read or sent; or NULL. */
extern Chunk *snapshots_find_chunk(Snapshots *snapshots, uint64 xid);

/*
 * At each mark, call the first two before and after making events of the chunk's rows, or else the
 * third. The chunk must be up to date by then, since the first may ask for the next one.
 */
extern void snapshots_note_sending(Snapshots *snapshots, Chunk *chunk);
extern void snapshots_note_sent(Snapshots *snapshots, const Chunk *chunk);
extern void snapshots_note_lost(Snapshots *snapshots, const Chunk *spoilt_or_null);

#endif
