/*
 * What a starting relay must learn of a remote server, beyond its slot: whether the LSNs that it
 * has kept still mean the same there. These are operations of UpstreamMethods.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_START_H
#define PGLSN_UPSTREAM_REMOTE_START_H

#include "upstream/upstream.h"

extern Problem *remote_start_recall(Upstream *upstream);
extern Problem *remote_start_compare_server(Upstream *upstream, const PositionFile *file);
extern Problem *remote_start_compare_wal(Upstream *upstream, const PositionFile *file,
										 XLogRecPtr confirmed);

/*
 * Whether a pgoutput slot must be given up, because its publication is gone and that is `accepted`.
 * A publication that the relay has never seen raises an error.
 */
extern bool remote_start_must_replace_slot(Upstream *upstream, const SlotInfo *slot, bool accepted);

extern void remote_start_resume(Upstream *upstream, const Resumption *resumption,
								PositionFile *file);
extern bool remote_start_settle(Upstream *upstream, Settling settling);
extern void remote_start_trust(Upstream *upstream);

#endif
