/*
 * Finds or makes the relay's slot, and the place in it from which nothing is missing. Where that
 * cannot be known it raises an error, unless reset_slot() has accepted the gap.
 */
#ifndef PGLSN_RELAY_START_START_POSITION_H
#define PGLSN_RELAY_START_START_POSITION_H

#include "upstream/upstream.h"

typedef struct Start
{
	Upstream *upstream;
	Installation installation;
	PositionFile file; /* as written; `delivered` is where to start */
	char plugin[NAMEDATALEN];
} Start;

/*
 * Fills in all but the upstream. Does not return while the relay is paused or waits for the
 * extension.
 */
extern void start_position_find(Start *start);

/*
 * For a stream that has just been opened: raises an error if the slot is gone, or stands beyond
 * what was delivered.
 */
extern void start_position_verify(const Start *start);

#endif
