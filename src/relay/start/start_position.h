/*
 * Finds or makes the relay's slot, and the place in it from which nothing is missing. Where that
 * cannot be known it raises an error, unless reset_slot() has accepted the gap.
 */
#ifndef PGLSN_RELAY_START_START_POSITION_H
#define PGLSN_RELAY_START_START_POSITION_H

#include "store/installation.h"
#include "server/position_file.h"
#include "server/slot.h"

typedef struct Start
{
	Installation installation;
	PositionFile file; /* as written; `delivered` is where to start */
	char plugin[NAMEDATALEN];
} Start;

/* Does not return while the relay is paused or waits for the extension. */
extern void start_position_find(Start *start);

#endif
