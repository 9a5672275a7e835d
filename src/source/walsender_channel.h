/*
 * A channel to a walsender: the streaming replication protocol, over a connection of its own.
 */
#ifndef PGLSN_WALSENDER_CHANNEL_H
#define PGLSN_WALSENDER_CHANNEL_H

#include "source/channel.h"

extern Channel *walsender_channel_open(const char *plugin, const char *conninfo, ChannelIdle idle);

#endif
