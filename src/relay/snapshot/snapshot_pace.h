/*
 * How large a snapshot's next chunk may be, and how soon. No I/O.
 *
 * Alone, a snapshot runs as fast as Kafka takes it. But an event that comes just after a chunk
 * waits for that to be sent, and competes with it for the processors. So while there are others,
 * chunks are small, go one at a time, and leave a pause.
 */
#ifndef PGLSN_RELAY_SNAPSHOT_SNAPSHOT_PACE_H
#define PGLSN_RELAY_SNAPSHOT_SNAPSHOT_PACE_H

#include "common/clock.h"

typedef struct SnapshotPace
{
	size_t row_bytes;  /* of the last chunk's records; 0 before the first */
	Instant outbox_at; /* when an event that is not a captured table's was last seen */
	bool saw_outbox;   /* since the last look */
	Instant asked_at;
	Instant ask_at;
} SnapshotPace;

/* The most rows to ask for now, or 0. `on_the_way` counts chunks. */
extern int snapshot_pace_rows(SnapshotPace *pace, int on_the_way, bool is_behind, Instant now);

#endif
