/*
 * A channel to a decoder worker of the relay's own; decoder/exchange.h has what passes.
 */
#ifndef PGLSN_SOURCE_DECODER_CHANNEL_H
#define PGLSN_SOURCE_DECODER_CHANNEL_H

#include "source/channel.h"

/* NULL if no background worker is spare within that time. */
extern Channel *decoder_channel_open(ChannelIdle idle, int patience_ms);

#endif
