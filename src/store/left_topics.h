/*
 * The topics that a capture has left, in pglsn_kafka.left_topics. Such a topic keeps that capture's
 * records, so the next table that is captured to it is stale from the start. These need a
 * transaction, and take no predicate lock, since they run in migrations.
 */
#ifndef PGLSN_STORE_LEFT_TOPICS_H
#define PGLSN_STORE_LEFT_TOPICS_H

#include "table/description.h"

typedef struct LeftTopic
{
	const Description *table; /* as it was last captured to the topic */
	bool was_rekeyed;		  /* the topic also has keys of a still earlier form */
} LeftTopic;

extern void left_topics_add(const char *topic, const LeftTopic *left);

/* Removes what is known of the topic, and returns it as a list of LeftTopic. */
extern List *left_topics_take(const char *topic);

#endif
