/*
 * The Upstream that is the relay's own server.
 */
#ifndef PGLSN_UPSTREAM_LOCAL_METHODS_H
#define PGLSN_UPSTREAM_LOCAL_METHODS_H

#include "upstream/upstream.h"

extern Upstream *local_upstream_create(void);

#endif
