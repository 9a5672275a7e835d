/*
 * The events that the relay has read and is not done with, in the order of the stream. The relay
 * stops reading when they take max_buffer.
 *
 * Reading far ahead of Kafka gains nothing, and costs memory and cache. So *recent* events, those
 * read in this period of 100 ms or the last, may take only a quarter of max_buffer, or 16 MB if
 * that is more. The rest is for events that have to wait.
 *
 * Invariant: an event stays here from when it is read until it is settled, so the relay can give it
 * to a new sender. The limits only stop the reading, and never drop or refuse an event.
 *
 * For example, max_buffer is 128 MB, and the topic of a burst of events is missing. The relay stops
 * reading at 32 MB of them. Within 200 ms they are no longer recent, so it reads on, and the other
 * topics' events are delivered. Only when 128 MB are waiting do those stop too.
 */
#ifndef PGLSN_RELAY_DELIVER_BUFFER_H
#define PGLSN_RELAY_DELIVER_BUFFER_H

#include "common/clock.h"
#include "common/protocol.h"
#include "relay/deliver/ledger.h"
#include "server/row.h"

typedef enum EventState
{
	EVENT_READY,
	EVENT_SENT,	  /* to the sender */
	EVENT_STORING /* with the catalog writer */
} EventState;

typedef struct Event
{
	LedgerEntry entry;
	struct Event *next; /* in the queue of ready events, or one of the catalog writer's */
	Record record;		/* its topic ends in a zero byte, and its value is a bytea's data */
	TimestampTz commit_time;
	size_t cost;
	int *unsettled; /* counts the events of its snapshot's chunk, if it has one */
	EventState state;
	uint32 period;

	char *reason; /* why it cannot be delivered, in the database's encoding, or NULL */
	bool aged;	  /* its timestamp grew too old, so it is held whatever on_error says */
	bool skipped; /* by a person, so it is a dead letter whatever on_error says */

	/*
	 * Two things that are no events for Kafka take their turn as one, so that the position cannot
	 * pass them before the catalog writer has stored them. One is a change to a table, with the new
	 * description as the value.
	 */
	Oid source_table;
	int64 source_version;
	uint64 lost_chunk;	  /* the other is the news that a snapshot's chunk was not sent */
	XLogRecPtr stored_at; /* the catalog writer's commit */
} Event;

typedef struct EventQueue
{
	Event *head;
	Event *tail;
} EventQueue;

typedef struct EventBuffer
{
	Ledger ledger;
	EventQueue ready;
	size_t bytes;
	size_t limit;
	uint32 period;
	Instant period_ends;
	size_t recent_bytes[2]; /* of this period and the last, by their parity */
	size_t recent_limit;
	uint64 settled; /* events, ever */
} EventBuffer;

/* Frees any events that it had. A new buffer must be all zeros. */
extern void buffer_reset(EventBuffer *buffer, size_t limit, XLogRecPtr start, EventId last_done);

/* Copies the record. */
extern Event *buffer_add(EventBuffer *buffer, const Record *record, EventId id,
						 TimestampTz commit_time);
/*
 * Words why the event cannot be delivered: its record's fault if it has one, or else the verdict.
 */
extern void buffer_set_reason(Event *event, const Verdict *verdict);

/* Frees an event that is on no queue. */
extern void buffer_settle(EventBuffer *buffer, Event *event);

/* After a sender is lost: makes the events that it was sent ready again, in their order. */
extern void buffer_take_back(EventBuffer *buffer);

extern void buffer_note_time(EventBuffer *buffer, Instant now);

static inline bool
buffer_is_full(const EventBuffer *buffer)
{
	return buffer->bytes >= buffer->limit;
}

static inline bool
buffer_has_room(const EventBuffer *buffer)
{
	return !buffer_is_full(buffer) &&
		   buffer->recent_bytes[0] + buffer->recent_bytes[1] < buffer->recent_limit;
}

static inline Event *
buffer_oldest(const EventBuffer *buffer)
{
	return (Event *) buffer->ledger.unsettled.first;
}

static inline void
queue_push(EventQueue *queue, Event *event)
{
	event->next = NULL;
	*(queue->head ? &queue->tail->next : &queue->head) = event;
	queue->tail = event;
}

static inline Event *
queue_pop(EventQueue *queue)
{
	Event *event = queue->head;

	if (event)
		queue->head = event->next;
	return event;
}

#endif
