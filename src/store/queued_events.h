/*
 * The rows of pglsn_kafka.queued_events. While the relay reads a remote server it reads none of
 * this one's WAL, so backfill() and retry_dead_letters() leave their events here instead. All of
 * these need a transaction.
 *
 * A batch is one transaction's events. Each is a message of route/wal_message.h, without a seal.
 */
#ifndef PGLSN_STORE_QUEUED_EVENTS_H
#define PGLSN_STORE_QUEUED_EVENTS_H

#include "datatype/timestamp.h"

#include "common/bytes.h"
#include "server/lists.h"

typedef struct QueuedEvent
{
	uint64 place; /* in its batch; it grows with the bytes before it, as an LSN does */
	Bytes message;
} QueuedEvent;

/*
 * Gathers events for this transaction's batch, and inserts them many to a statement. It lives in
 * the current memory context. Call queued_events_write() after the last event.
 */
typedef struct QueueWriter QueueWriter;

extern QueueWriter *queued_events_writer(void);
extern void queued_events_add(QueueWriter *writer, Bytes message);
extern void queued_events_write(QueueWriter *writer);

/* The first committed batch after this one, or 0. They are numbered by when they began. */
extern uint64 queued_events_next_batch(uint64 after);

/* When the batch's transaction began, to the second. */
extern TimestampTz queued_events_time(uint64 batch);

/* The batch's next QueuedEvents after a place: up to 500, or about 1 MB. NIL at its end. */
extern List *queued_events_read(uint64 batch, uint64 after);

/* Some of a batch's events: those from one place through another, but for the kept ones. */
typedef struct QueuedRange
{
	uint64 from;
	uint64 through;
	uint64 *kept; /* places, in rising order */
	size_t kept_count;
} QueuedRange;

extern void queued_events_remove(uint64 batch, const QueuedRange *range);

/* The committed batches as an SQL array, or NULL; and whether any of those is left. */
extern char *queued_events_list_batches(void);
extern bool queued_events_remain(const char *batches);

#endif
