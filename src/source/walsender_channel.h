/*
 * A channel to a walsender: the streaming replication protocol, over a connection of its own.
 */
#ifndef PGLSN_SOURCE_WALSENDER_CHANNEL_H
#define PGLSN_SOURCE_WALSENDER_CHANNEL_H

#include "source/channel.h"
#include "source/connection.h"

extern Channel *walsender_channel_open(const char *plugin, const char *conninfo, ChannelIdle idle);

/* Takes over a connection that was opened for a plugin. Call it outside a transaction. */
extern Channel *walsender_channel_of(Connection *connection);

#endif
