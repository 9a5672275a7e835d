/*
 * The relay's part in snapshots. It has a worker read one job's rows, a chunk at a time.
 *
 * The worker hands a chunk over, and then commits a mark in the WAL and a row in snapshot_chunks.
 * When the stream comes to the mark, the chunk's rows are brought up to date
 * (relay/snapshot/chunk.h) and become that transaction's events. A mark whose rows the relay does
 * not have, as after a restart, holds the position until its row is deleted. So a row that remains
 * behind the position stands for a delivered chunk, and the job goes on after it: no row is missed,
 * and none is sent twice unless the stream itself repeats. It must be sent again then, even if the
 * job had finished, since the changes before it are, and it may have what no change does.
 *
 *   IDLE        -> CATCHING_UP   a job is due, no worker is left, and no chunk is on its way,
 *                                unless it is another job's and is held up
 *   CATCHING_UP -> READING       the stream has passed all marks, and their rows are deleted
 *   READING     -> IDLE          the job is done or must give way, its worker ended, or a chunk is
 *                                spoilt
 */
#ifndef PGLSN_RELAY_SNAPSHOT_SNAPSHOTS_H
#define PGLSN_RELAY_SNAPSHOT_SNAPSHOTS_H

#include "common/clock.h"
#include "relay/snapshot/chunk.h"
#include "relay/snapshot/snapshot_link.h"
#include "relay/snapshot/snapshot_pace.h"

typedef enum SnapshotState
{
	SNAPSHOTS_IDLE,
	SNAPSHOTS_CATCHING_UP,
	SNAPSHOTS_READING
} SnapshotState;

/* All zeros is an idle one. */
typedef struct Snapshots
{
	SnapshotState state;
	int64 job;
	Oid table;
	Instant look_at; /* for a job */
	uint64 nudges;
	bool lacks_worker;

	XLogRecPtr catch_up_to;
	uint64 forgotten_by;	/* so many events must the catalog writer have settled */
	bool has_none_reopened; /* no finished job has lost its last chunk; see snapshot_jobs_next() */

	SnapshotLink *link;
	bool wants_rows;
	Chunk *awaited; /* until its mark */
	List *sent;		/* of Chunk; kept until delivered, for a stream that is read again */
	SnapshotRequest request;
	SnapshotPace pace;
} Snapshots;

/* How things stand with the rest of the relay. */
typedef struct SnapshotView
{
	bool has_captures;
	XLogRecPtr received;
	XLogRecPtr
		committed; /* with exactly_once, all that commits before this is in Kafka; else the most */
	bool has_room;
	bool is_behind;
} SnapshotView;

/* Call it each turn, outside a transaction. Returns whether the stream should say how far it is. */
extern bool snapshots_tend(Snapshots *snapshots, const SnapshotView *view, Instant now);

/* When it next has something to do that nothing will wake the relay for. */
extern Instant snapshots_due(const Snapshots *snapshots);

/* The rest is for the stream's reader. */
extern void snapshots_note_change(Snapshots *snapshots, const Captured *captured,
								  const CapturedChange *change);

static inline void
snapshots_note_outbox_event(Snapshots *snapshots)
{
	snapshots->pace.saw_outbox = true;
}

/* The table's description has changed, or with InvalidOid the stream begins again. */
extern void snapshots_note_upset(Snapshots *snapshots, Oid table);

/* The chunk that this mark is for, with its rows as they were read or sent; or NULL. */
extern Chunk *snapshots_find_chunk(Snapshots *snapshots, uint64 xid);

/* Call one of these after each mark. */
extern void snapshots_note_sent(Snapshots *snapshots, Chunk *chunk);
extern void snapshots_note_lost(Snapshots *snapshots);

#endif
