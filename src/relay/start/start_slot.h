/*
 * Whether the slot is fit to be read, at the relay's start and whenever a stream is opened anew.
 */
#ifndef PGLSN_RELAY_START_START_SLOT_H
#define PGLSN_RELAY_START_START_SLOT_H

#include "relay/start/start_decision.h"
#include "server/compat.h"
#include "server/slot.h"

extern StartSlot start_slot_look(const char *name, SlotInfo *slot);
extern NORETURN void start_slot_raise_gap(StartGap gap, const char *name, const SlotInfo *slot,
										  XLogRecPtr reached);

/* Gives the last reader a moment to let go, and raises an error if it does not. */
extern void start_slot_await_release(const char *name);

/* Raises an error if the slot is gone or stands beyond `delivered`. */
extern void start_slot_verify(const char *name, XLogRecPtr delivered);

#endif
