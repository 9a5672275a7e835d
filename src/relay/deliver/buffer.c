/*
 * Events are in malloc's memory. They end in any order, and in a memory context one that waits
 * would keep its whole block.
 */
#include "postgres.h"

#include "relay/deliver/buffer.h"
#include "server/compat.h"

/* What the sender and librdkafka allocate for a record, and for each further header. */
#define SENDER_OVERHEAD 640
#define HEADER_OVERHEAD_FACTOR 8

#define EPOCH_US MILLISECONDS(100)
#define LEAST_RECENT_BYTES ((size_t) 16 * 1024 * 1024)

static void *
allocated(void *pointer, size_t size)
{
	if (!pointer)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
				errdetail("Failed on a request of %zu bytes for an event.", size));
	return pointer;
}

void
buffer_reset(EventBuffer *buffer, size_t limit, XLogRecPtr start, EventId last_done)
{
	while (buffer_oldest(buffer))
		buffer_settle(buffer, buffer_oldest(buffer));
	Assert(buffer->bytes == 0);
	buffer->ready = (EventQueue){0};
	buffer->limit = limit;
	buffer->recent_limit = Max(limit / 4, LEAST_RECENT_BYTES);
	ledger_init(&buffer->ledger, start, last_done);
}

static inline char *
keep(Bytes *bytes, char *room)
{
	if (!bytes->data)
		return room;
	bytes->data = memcpy(room, bytes->data, bytes->length);
	return room + bytes->length;
}

Event *
buffer_add(EventBuffer *buffer, const Record *record, EventId id, TimestampTz commit_time)
{
	size_t size = VARHDRSZ + record->value.length + record->topic.length + 1 + record->key.length +
				  record->headers.length + record->source.length + record->fault.length +
				  record->bad_headers.length + record->row_key.length + record->subject.length;
	Event *event = allocated(malloc(sizeof(Event) + size), size);
	Record *copy = &event->record;
	char *room = (char *) (event + 1);

	*event = (Event){.record = *record, .commit_time = commit_time, .epoch = buffer->epoch};
	SET_VARSIZE(room, VARHDRSZ + record->value.length);
	room = keep(&copy->value, room + VARHDRSZ);
	room = keep(&copy->topic, room);
	*room++ = '\0';
	room = keep(&copy->key, room);
	room = keep(&copy->headers, room);
	room = keep(&copy->source, room);
	room = keep(&copy->fault, room);
	room = keep(&copy->row_key, room);
	room = keep(&copy->subject, room);
	keep(&copy->bad_headers, room);

	/* The bytes are held again by the sender, and in the request that carries them. */
	event->cost = sizeof(Event) + SENDER_OVERHEAD + 3 * size + record->key.length +
				  HEADER_OVERHEAD_FACTOR * record->headers.length;
	buffer->bytes += event->cost;
	buffer->recent_bytes[event->epoch % 2] += event->cost;
	ledger_add(&buffer->ledger, &event->entry, id);
	return event;
}

void
buffer_set_reason(Event *event, const char *reason)
{
	char *copy = allocated(strdup(reason), strlen(reason));

	free(event->reason);
	event->reason = copy;
}

void
buffer_settle(EventBuffer *buffer, Event *event)
{
	ledger_settle(&buffer->ledger, &event->entry);
	buffer->bytes -= event->cost;
	if (buffer->epoch - event->epoch < 2)
		buffer->recent_bytes[event->epoch % 2] -= event->cost;
	buffer->settled++;
	if (event->unsettled)
		(*event->unsettled)--;
	free(event->reason);
	free(event);
}

void
buffer_take_back(EventBuffer *buffer)
{
	buffer->ready = (EventQueue){0};
	for (Event *event = buffer_oldest(buffer); event; event = (Event *) event->entry.link.next)
		if (event->state != EVENT_STORING)
		{
			event->state = EVENT_READY;
			queue_push(&buffer->ready, event);
		}
}

void
buffer_note_time(EventBuffer *buffer, Instant now)
{
	if (now < buffer->epoch_ends)
		return;
	buffer->recent_bytes[++buffer->epoch % 2] = 0;
	buffer->epoch_ends = now + EPOCH_US;
}
