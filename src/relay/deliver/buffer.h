/*
 * The events that the relay has read and is not done with, in the order of the stream. The relay
 * stops reading when they take max_buffer.
 *
 * Reading far ahead of Kafka costs memory and cache, and gains only larger requests. librdkafka
 * sends a request for each partition, so the gain depends on how many partitions are in use. Hence
 * *recent* events, those read in this period of 100 ms or the last, may take only a *window*: a
 * fixed part, and a share for each partition for which the sender holds records. The rest of
 * max_buffer is for events that have to wait.
 *
 * Invariant: an event stays here from when it is read until it is settled, so the relay can give it
 * to a new sender. The limits only stop the reading, and never drop or refuse an event.
 *
 * For example, max_buffer is 64 MB, and the topic of a burst of events is missing. The relay stops
 * reading at 10 MB of them. Within 200 ms they are no longer recent, so it reads on, and the other
 * topics' events are delivered. Only when 64 MB are waiting do those stop too.
 */
#ifndef PGLSN_RELAY_DELIVER_BUFFER_H
#define PGLSN_RELAY_DELIVER_BUFFER_H

#include "common/clock.h"
#include "common/protocol.h"
#include "relay/deliver/ledger.h"
#include "relay/deliver/record_store.h"
#include "server/row.h"

typedef enum EventState
{
	EVENT_READY,
	EVENT_HELD,	   /* for a long value, its own or an earlier event's; see relay/read/rereads.h */
	EVENT_SENT,	   /* to the sender */
	EVENT_STORING, /* with the catalog writer */
	EVENT_SPARE	   /* no event, but the room for one */
} EventState;

typedef struct Event
{
	LedgerEntry entry;
	struct Event *next;	  /* in the queue of ready events, or one of the catalog writer's */
	StoredRecord *stored; /* see event_record() */
	size_t size;		  /* of that */
	TimestampTz commit_time;
	int *unsettled; /* counts the events of its snapshot's chunk or its lane, or is NULL */
	char *reason;	/* why it cannot be delivered, in the database's encoding, or NULL */
	uint32 ticket;	/* by which the sender speaks of it; a later event gets the same */
	uint32 period;
	uint8 state;	/* an EventState */
	bool is_shared; /* `stored` is in the store, and not in malloc's memory */
	bool has_fault; /* see Record.fault */
	bool is_unread; /* `stored` only stands for its record, which lacks a long value so far */
	bool aged;		/* its timestamp grew too old, so it is held whatever on_error says */
	bool skipped;	/* by a person, so it is a dead letter whatever on_error says */

	/*
	 * Three things that are no events for Kafka take their turn as one, so that the position cannot
	 * pass them before the catalog writer has stored them. One is a change to a table, with the new
	 * description as the value.
	 */
	Oid source_table;
	bool is_stale_mark; /* the second has a StreamMark as the value */
	int64 source_version;
	uint64 lost_chunk;	  /* the third is the news that a snapshot's chunk was not sent */
	XLogRecPtr stored_at; /* the catalog writer's commit */
} Event;

typedef struct EventQueue
{
	Event *head;
	Event *tail;
} EventQueue;

#define EVENTS_PER_PAGE 256

typedef struct EventBuffer
{
	RecordStore store;
	Event **pages; /* an event's ticket is its place in these */
	uint32 page_count;
	Event *spare;

	Ledger ledger;
	EventQueue ready;
	size_t bytes;
	size_t limit;
	uint32 period;
	Instant period_ends;
	size_t recent_bytes[2]; /* of this period and the last, by their parity */
	size_t window;
	uint64 settled; /* events, ever */
} EventBuffer;

/* The buffer must be all zeros. */
extern void buffer_open(EventBuffer *buffer, size_t limit);

/* Frees any events that it has. No sender may be using them. */
extern void buffer_reset(EventBuffer *buffer, XLogRecPtr start, EventId last_done);

/* Copies the record. */
extern Event *buffer_add(EventBuffer *buffer, const Record *record, EventId id,
						 TimestampTz commit_time);

/* Gives an event that was never sent another record, which may point into its present one. */
extern void buffer_replace(EventBuffer *buffer, Event *event, const Record *record);

/*
 * Words why the event cannot be delivered: its record's fault if it has one, or else the verdict.
 */
extern void buffer_set_reason(Event *event, const Verdict *verdict);

/* Frees an event that is on no queue. */
extern void buffer_settle(EventBuffer *buffer, Event *event);

/* After a sender is lost: makes the events that it was sent ready again, in their order. */
extern void buffer_take_back(EventBuffer *buffer);

extern void buffer_note_time(EventBuffer *buffer, Instant now);

/* Sets the window by the number of partitions for which the sender holds records. */
extern void buffer_note_partitions(EventBuffer *buffer, uint32 count);

/* Gives back the memory of records that have left, and of the Events too if none is left. */
extern void buffer_shed_memory(EventBuffer *buffer);

/* What has this ticket, which may be EVENT_SPARE; or NULL. */
static inline Event *
buffer_find(const EventBuffer *buffer, uint32 ticket)
{
	return ticket / EVENTS_PER_PAGE < buffer->page_count
			   ? &buffer->pages[ticket / EVENTS_PER_PAGE][ticket % EVENTS_PER_PAGE]
			   : NULL;
}

/* Its topic ends in a zero byte, and its value is a bytea's data. */
static inline Record
event_record(const Event *event)
{
	return stored_record_open(event->stored);
}

static inline bool
buffer_is_full(const EventBuffer *buffer)
{
	return buffer->bytes >= buffer->limit;
}

static inline bool
buffer_has_room(const EventBuffer *buffer)
{
	return !buffer_is_full(buffer) &&
		   buffer->recent_bytes[0] + buffer->recent_bytes[1] < buffer->window;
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
