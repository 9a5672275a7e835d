/*
 * Works out the state that a running relay shows.
 */
#ifndef PGLSN_RELAY_HEALTH_H
#define PGLSN_RELAY_HEALTH_H

#include "relay/deliver/delivery.h"
#include "relay/read/rereads.h"

typedef struct Health
{
	const Upstream *upstream;
	const Rereads *rereads;
	Instant checked_at;

	/* The oldest event, and since when it has been that. */
	EventId oldest_id;
	Instant oldest_since;

	/* WAL that the standbys lacked, and since when. */
	XLogRecPtr unreplicated;
	Instant unreplicated_since;
} Health;

/* Looks a few times a second, or with `at_once` now. */
extern void health_check(Health *health, const Delivery *delivery, Instant now, bool at_once);

#endif
