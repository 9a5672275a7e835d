/*
 * Chooses the process that reads the host's slot. These are operations of UpstreamMethods.
 */
#ifndef PGLSN_UPSTREAM_LOCAL_CHANNELS_H
#define PGLSN_UPSTREAM_LOCAL_CHANNELS_H

#include "upstream/upstream.h"

/* To a decoder for the native plugin, as long as a worker is spare; otherwise to a walsender. */
extern Channel *local_channel_open(Upstream *upstream, const char *plugin);

/* A decoder's if a worker has become spare, and a walsender's if another relay needs this one. */
extern Channel *local_channel_find_better(Upstream *upstream, const Channel *present, Instant now);

extern void local_channel_refuse_to_be_standby(Upstream *upstream, const Channel *channel);

#endif
