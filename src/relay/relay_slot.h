/*
 * Finding and making a slot that the relay can read.
 */
#ifndef PGLSN_RELAY_SLOT_H
#define PGLSN_RELAY_SLOT_H

#include "server/slot.h"
#include "source/connection.h"

/* False if it is missing. Raises an error if it is not one that this relay can read. */
extern bool relay_slot_find(const char *name, SlotInfo *slot);

extern void relay_slot_make(Connection *connection, const char *name, const char *plugin,
							bool temporary);

#endif
