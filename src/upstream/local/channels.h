/*
 * Finding and making a slot that the relay can read, and choosing what reads it.
 */
#ifndef PGLSN_UPSTREAM_LOCAL_CHANNELS_H
#define PGLSN_UPSTREAM_LOCAL_CHANNELS_H

#include "common/clock.h"
#include "server/slot.h"
#include "source/channel.h"

/* False if it is missing. Raises an error if it is not one that this relay can read. */
extern bool relay_slot_find(const char *name, SlotInfo *slot);

/* To a decoder worker for the native plugin, as long as one is spare; otherwise to a walsender. */
extern Channel *relay_slot_open_channel(const char *plugin);

/*
 * A channel to read on with, or NULL: a decoder's if a worker has become spare, and a walsender's
 * if another relay needs this decoder's worker. Cheap enough for each turn.
 */
extern Channel *relay_slot_better_channel(const Channel *present, Instant now);

/* Whether another database's relay lacks a background worker. If so, the caller must free one. */
extern bool relay_slot_claim_wish_for_worker(void);

extern void relay_slot_make(Channel *channel, const char *name, bool temporary);

/* Drops any slot of this name, and makes one with the decoder in the settings. */
extern void relay_slot_replace(const char *name);

/* Raises an error if the server would take this channel, once it streams, for a standby. */
extern void relay_slot_refuse_to_be_standby(const Channel *channel);

#endif
