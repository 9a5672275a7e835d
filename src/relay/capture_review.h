/*
 * The relay's regular look at the state of its captured tables. It starts the automatic snapshots,
 * removes the marks and mendings that are needless, and passes the states on to the watch on the
 * topics and to the metrics.
 */
#ifndef PGLSN_RELAY_CAPTURE_REVIEW_H
#define PGLSN_RELAY_CAPTURE_REVIEW_H

#include "upstream/upstream.h"

/*
 * Call it each turn, outside a transaction. It does nothing unless a review is due, and waits for
 * no lock. A relay that does not stream passes NULL, and then changes nothing. `has_captures` is
 * whether the stream has brought any.
 */
extern void capture_review_tend(Upstream *upstream, bool has_captures, Instant now);

#endif
