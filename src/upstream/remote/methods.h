/*
 * The Upstream that is the server of pglsn_kafka.remote.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_METHODS_H
#define PGLSN_UPSTREAM_REMOTE_METHODS_H

#include "upstream/upstream.h"

extern Upstream *remote_upstream_create(const char *conninfo);

#endif
