/*
 * Works out the state that a running relay shows, and the problem of each topic that is behind.
 */
#ifndef PGLSN_RELAY_HEALTH_H
#define PGLSN_RELAY_HEALTH_H

#include "relay/deliver/census.h"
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

	ProblemCode problem; /* as last found */
	bool holds_all;		 /* it keeps every topic's events from Kafka */

	Census census;
	uint64 trouble_changes; /* Delivery.trouble_changes at the last census */
	bool has_new_problem;	/* since then */

	/*
	 * If the last census found the buffer full, and a problem for each topic in it: the topic with
	 * the most bytes. Otherwise empty.
	 */
	char filling_topic[TOPIC_MAX_LENGTH + 1];
	char filling_problem[SHARED_ERROR_SIZE];
} Health;

/* Call it each turn. It looks a few times a second, or with `at_once` now. */
extern void health_check(Health *health, const Delivery *delivery, Instant now, bool at_once);

#endif
