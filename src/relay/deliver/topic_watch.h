/*
 * The relay's side of watching captured tables' topics. The sender finds out when one has lost
 * records (sender/dispatch/watch.h). This tells it which topics to watch, keeps what it has learnt
 * for the next sender and the next relay, and marks a topic's tables stale at a loss.
 *
 * Invariant: the stored extent of a topic goes back only in the transaction that marks its tables.
 * So if the relay dies before that commits, its successor finds the same loss again. For example:
 *
 *   1. The first record is delivered to a topic, at offset 0. The end 1 is stored in that turn of
 *      the relay, before the position passes the record.
 *   2. 5,000 more follow. The sender reports each time that the ends have doubled, and last 4,095.
 *   3. The server stops. Someone deletes the topic and makes it again.
 *   4. The next relay has its sender watch from 4,095, and hears that the topic was made anew. One
 *      transaction marks the table, and stores the new topic's ends.
 */
#ifndef PGLSN_RELAY_DELIVER_TOPIC_WATCH_H
#define PGLSN_RELAY_DELIVER_TOPIC_WATCH_H

#include "common/clock.h"
#include "common/protocol.h"
#include "server/lists.h"

/* Reads the stored extents. Call it before the first sender starts, outside a transaction. */
extern void topic_watch_load(void);

/* Takes the list of all captured tables' CaptureState, and ends the watch of any other topic. */
extern void topic_watch_follow(const List *states);

/*
 * False until Kafka has answered about the topic as it is now, so also for a moment after the topic
 * was made anew. The policy is POLICY_UNKNOWN without DescribeConfigs.
 */
extern bool topic_watch_policy(const char *topic, CleanupPolicy *policy);

/* Grows whenever topic_watch_policy() may have another answer. */
extern uint64 topic_watch_policy_changes(void);

/* A sender has started, and knows of no topic. */
extern void topic_watch_note_new_sender(void);

/* Adds what that sender has yet to be told. It must hear of a topic before it gets its records. */
extern void topic_watch_tell(ByteQueue *out);

extern void topic_watch_take(const Watched *watched);

/* Each turn, outside a transaction: stores the extents and marks that are due. Waits for no lock.
 */
extern void topic_watch_store(Instant now);

#endif
