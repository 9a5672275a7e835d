/*
 * What the relay does when the stream comes to a chunk's mark: step 4 in snapshots.h.
 */
#ifndef PGLSN_RELAY_SNAPSHOT_CHUNK_MARK_H
#define PGLSN_RELAY_SNAPSHOT_CHUNK_MARK_H

#include "relay/snapshot/snapshots.h"
#include "relay/read/stream_events.h"
#include "route/router.h"

/*
 * Makes events of the chunk's rows, in the mark's transaction. If the relay does not have the
 * chunk, or could not bring it up to date, it has the job read those rows again. The caller has
 * checked the mark's seal. `row_context` is reset after each row.
 */
extern void chunk_mark_take(Snapshots *snapshots, StreamEvents *events, const Router *router,
							MemoryContext row_context, XLogRecPtr lsn);

#endif
