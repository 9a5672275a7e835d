/*
 * The relay's event loop: from the slot to the sender, and the ledger's LSN back to the slot.
 */
#ifndef PGLSN_RELAY_MAIN_LOOP_H
#define PGLSN_RELAY_MAIN_LOOP_H

#include "relay/start/start_position.h"

/* Returns when the relay must stop, having delivered what it could. */
extern void main_loop_run(const Start *start);

#endif
