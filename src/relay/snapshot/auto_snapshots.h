/*
 * Starts the snapshots that stale marks call for, or notes why it may not.
 *
 * A snapshot sends every row again. That is harmless only where each record replaces its row's
 * last: the key must be unique, and the topic compacted. Only the relay can know the second, so the
 * session that leaves a mark does not decide. A refusal is looked at again, since a person may
 * compact the topic. Nothing here ever sends a delete.
 *
 * A migration is often many transactions, and should cost one snapshot. So a table must have had no
 * new mark for two seconds, and must not be locked:
 *
 *   0.0 s  ADD COLUMN ... DEFAULT commits   mark 1
 *   0.4 s  RENAME COLUMN commits            mark 2
 *   1.0 s                                   the relay sees mark 2 for the first time
 *   3.0 s                                   it is still the newest, so a job is added
 *
 * A mark that comes while that job runs gets a new job, which replaces it.
 */
#ifndef PGLSN_RELAY_SNAPSHOT_AUTO_SNAPSHOTS_H
#define PGLSN_RELAY_SNAPSHOT_AUTO_SNAPSHOTS_H

#include "upstream/upstream.h"

/*
 * Takes the list of all CaptureState, in the transaction that read it. Waits for no lock. Returns
 * when to call it again if nothing changes, or INSTANT_NEVER.
 */
extern Instant auto_snapshots_tend(Upstream *upstream, const List *states, Instant now);

#endif
