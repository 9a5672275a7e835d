/*
 * Reads rows of the host's tables by their replica identity, inside the relay.
 */
#ifndef PGLSN_UPSTREAM_LOCAL_LOOKUP_H
#define PGLSN_UPSTREAM_LOCAL_LOOKUP_H

#include "upstream/upstream.h"

/* As look_up_rows in UpstreamMethods. */
extern void local_look_up_rows(Upstream *upstream, RowLookup *lookup);

#endif
