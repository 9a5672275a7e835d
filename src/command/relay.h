/*
 * Sets up the relay in the private server, and watches it until it first streams.
 */
#ifndef PGLSN_COMMAND_RELAY_H
#define PGLSN_COMMAND_RELAY_H

#include "command/preflight.h"

/*
 * Exits with 1 if the relay is blocked by something that only other variables can mend. Where a
 * call in SQL would, and would last, the command stays up for that.
 */
extern void relay_start(const Variables *variables, const char *folder, SlotKind slot);

#endif
