/*
 * The rows of pglsn_kafka.topic_extents: what each captured table's topic is known to have held;
 * see relay/deliver/topic_watch.h. It is a table and not a file, so that a standby has it after a
 * failover. pg_dump leaves it out. Column `extent` is packed as in common/unpacker.h:
 *
 *   the version, 1 (8 bits) | Extent.removed (64 bits) | Extent.ends
 *
 * Only the relay uses these, in a transaction.
 */
#ifndef PGLSN_STORE_TOPIC_EXTENTS_H
#define PGLSN_STORE_TOPIC_EXTENTS_H

#include "common/protocol.h"
#include "server/lists.h"

typedef struct TopicExtent
{
	const char *topic;
	Extent extent;
} TopicExtent;

/* A list of TopicExtent. A row that cannot be read is left out, and its topic is learnt anew. */
extern List *topic_extents_load(void);

/* False if writing would have to wait for a lock. */
extern bool topic_extents_try_lock(void);

extern void topic_extents_store(const char *topic, Extent extent);
extern void topic_extents_remove(const char *topic);

#endif
