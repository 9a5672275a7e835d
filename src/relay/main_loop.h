/*
 * The relay's event loop: slot to intake to dispatcher, and the ledger's LSN back to the slot.
 */
#ifndef PGLSN_PUMP_H
#define PGLSN_PUMP_H

#include "relay/start_position.h"

/* Returns when the relay must stop, having delivered what it could. */
extern void pump_run(const Start *start);

#endif
