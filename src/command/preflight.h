/*
 * What the command tries before it starts its server, so that a mistake ends it in the words of
 * its own variables.
 */
#ifndef PGLSN_COMMAND_PREFLIGHT_H
#define PGLSN_COMMAND_PREFLIGHT_H

#include "command/variables.h"

typedef enum SlotKind
{
	SLOT_UNSEEN, /* a paused command does not log in */
	SLOT_MISSING,
	SLOT_OF_WAL2JSON,
	SLOT_OF_ANOTHER_PLUGIN
} SlotKind;

/* Settles the HTTP address, and sees that its port is free. */
extern void preflight_http(Variables *variables);

/*
 * Logs in to the remote server, and returns what kind of slot it has there. Without a state
 * folder the slot must exist: nothing would tell a first start from one after a failover. And
 * the transactional id is then named after the slot, so that the next start has the same.
 */
extern SlotKind preflight_remote(Variables *variables);

#endif
