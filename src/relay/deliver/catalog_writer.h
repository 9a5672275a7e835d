/*
 * Stores what the relay must remember, a batch to a transaction: dead letters, changes to tables,
 * stale marks, and the news that a snapshot's chunk was not sent.
 *
 * A *dead letter* is an event that Kafka will never take. It becomes a row of dead_letters, so that
 * the events after it can go on. Once the position has passed it, that row may be all that is left
 * of the event.
 *
 * Invariant: an event is settled only when neither a crash nor a failover could lose its row. Until
 * then it holds the position back, like an event that Kafka has not acknowledged.
 *
 * For example, the sender rejects event E:
 *
 *   1. catalog_writer_add() queues E. Within 20 ms it is inserted, and that commits at LSN 900.
 *   2. When the standbys that could take over have LSN 900, E is settled, and the position may
 *      pass it.
 *   3. If the relay dies between 1 and 2, its successor reads E from the slot again.
 *      catalog_writer_has_dead_letter() finds the row, so E is not sent again.
 */
#ifndef PGLSN_RELAY_DELIVER_CATALOG_WRITER_H
#define PGLSN_RELAY_DELIVER_CATALOG_WRITER_H

#include "common/clock.h"
#include "relay/deliver/buffer.h"
#include "server/problem.h"

/* Takes a change to a table, a stale mark, a lost chunk, or an event that has its reason. */
extern void catalog_writer_add(Event *event);

/* Stores what is due, and settles what is safe. */
extern void catalog_writer_work(EventBuffer *buffer, Instant now);
extern bool catalog_writer_is_due(Instant now);
extern bool catalog_writer_is_idle(void);
extern bool catalog_writer_has_unstored(void);

/* How many events it has been given, and how many it has settled, which it does in order. */
extern uint64 catalog_writer_added(void);
extern uint64 catalog_writer_settled(void);

/* The lock that keeps it from storing, or NULL. */
extern Problem *catalog_writer_obstacle(void);

/* The end of its last commit that has reached the standbys, or invalid. */
extern XLogRecPtr catalog_writer_last_safe_write(void);

/* Whether an earlier relay made this event a dead letter. Ask in the order of the stream. */
extern bool catalog_writer_has_dead_letter(const EventId *id);

/*
 * Forgets the ids that catalog_writer_has_dead_letter() has read ahead. Call it before the stream
 * is read again.
 */
extern void catalog_writer_forget_letters(void);

#endif
