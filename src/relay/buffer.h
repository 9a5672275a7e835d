/*
 * The events that the relay has read and is not done with, in the order of the stream.
 */
#ifndef PGLSN_BUFFER_H
#define PGLSN_BUFFER_H

#include "sender/producer.h"
#include "relay/ledger.h"
#include "route/router.h"

typedef enum EventState
{
	EVENT_NEW,
	EVENT_QUEUED, /* with its topic */
	EVENT_SENT,
	EVENT_RETURNED, /* by a producer that failed */
	EVENT_KEPT,		/* with the catalog writer */
	EVENT_DELIVERED
} EventState;

typedef struct Event
{
	LedgerEntry entry;
	struct Event *next; /* in the one queue that it is on */
	Parcel parcel;		/* its topic ends in a zero byte */
	TimestampTz commit_time;
	size_t cost;
	EventState state;

	struct Topic *topic;
	int32 lane;	  /* the partition that it was counted on, or -1 */
	bool alone;	  /* it was sent with nothing else for its partition */
	bool suspect; /* it failed, and the fault may be its own */
	bool skipped; /* it is a dead letter whatever on_error says */

	/* See relay/timestamps.h */
	bool own_timestamp;
	bool restamped;
	bool unjudged; /* its own was refused */
	bool overdue;  /* through no fault of its own, so it is held whatever on_error says */
	int64 timestamp_limit_ms;

	/* A change to a table takes its turn as an event, with its description as the value. */
	Oid source_table;
	int64 source_version;
	XLogRecPtr stored_at; /* the catalog writer's commit */
} Event;

typedef struct EventQueue
{
	Event *head;
	Event *tail;
} EventQueue;

typedef struct EventBuffer
{
	MemoryContext context;
	Ledger ledger;
	size_t bytes;
	size_t limit;
	EventId last_retired;
} EventBuffer;

extern void buffer_init(EventBuffer *buffer, size_t limit, XLogRecPtr start, EventId last_done);

/* Copies the record. */
extern Event *buffer_add(EventBuffer *buffer, const Record *record, EventId id,
						 TimestampTz commit_time);

/* Frees the settled events at the front. */
extern void buffer_retire(EventBuffer *buffer);

static inline bool
buffer_has_room(const EventBuffer *buffer)
{
	return buffer->bytes < buffer->limit;
}

static inline Event *
buffer_oldest(const EventBuffer *buffer)
{
	return (Event *) buffer->ledger.head;
}

static inline Event *
buffer_after(const Event *event)
{
	return (Event *) event->entry.next;
}

static inline bool
event_precedes(const Event *a, const Event *b)
{
	return event_id_compare(&a->parcel.id, &b->parcel.id) < 0;
}

static inline void
queue_push(EventQueue *queue, Event *event)
{
	event->next = NULL;
	*(queue->head ? &queue->tail->next : &queue->head) = event;
	queue->tail = event;
}

static inline void
queue_push_front(EventQueue *queue, Event *event)
{
	if (!(event->next = queue->head))
		queue->tail = event;
	queue->head = event;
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
