/*
 * Stores what the relay must remember, dead letters and changes to tables, a batch to a
 * transaction. It settles each only when a crash or a failover could no longer lose it.
 */
#ifndef PGLSN_RELAY_DELIVER_CATALOG_WRITER_H
#define PGLSN_RELAY_DELIVER_CATALOG_WRITER_H

#include "common/clock.h"
#include "relay/deliver/buffer.h"
#include "server/problem.h"

/* Takes a change to a table, a lost chunk, or an event that has its reason. */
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

/* Before the stream is read again. */
extern void catalog_writer_forget_letters(void);

#endif
