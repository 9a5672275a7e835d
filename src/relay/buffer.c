#include "postgres.h"

#include "utils/memutils.h"

#include "server/compat.h"
#include "relay/buffer.h"

/* What librdkafka allocates for a message and its id header, and for each further header. */
#define MESSAGE_OVERHEAD 448
#define HEADER_OVERHEAD_FACTOR 8

void
buffer_init(EventBuffer *buffer, size_t limit, XLogRecPtr start, EventId last_done)
{
	*buffer = (EventBuffer){.context = compat_queue_context(CurrentMemoryContext),
							.limit = limit,
							.last_retired = last_done};
	ledger_init(&buffer->ledger, start);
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
	size_t size = record->topic.length + 1 + record->key.length + record->value.length +
				  record->headers.length + record->source.length + record->fault.length +
				  record->bad_headers.length;
	Event *event = MemoryContextAllocHuge(buffer->context, sizeof(Event) + size);
	Record *copy = &event->parcel.record;
	char *room = (char *) (event + 1);

	*event = (Event){.parcel = {.record = *record, .id = id}, .commit_time = commit_time};
	event->own_timestamp = record->timestamp_ms != RECORD_COMMIT_TIME;
	room = keep(&copy->topic, room);
	*room++ = '\0';
	room = keep(&copy->key, room);
	room = keep(&copy->value, room);
	room = keep(&copy->headers, room);
	room = keep(&copy->source, room);
	room = keep(&copy->fault, room);
	keep(&copy->bad_headers, room);

	/* The bytes are held a second time in the request that carries them. */
	event->cost = sizeof(Event) + MESSAGE_OVERHEAD + 2 * size + record->key.length +
				  HEADER_OVERHEAD_FACTOR * record->headers.length;
	buffer->bytes += event->cost;
	ledger_add(&buffer->ledger, &event->entry);
	return event;
}

void
buffer_retire(EventBuffer *buffer)
{
	Event *event;

	while ((event = (Event *) ledger_retire(&buffer->ledger)))
	{
		if (event_id_compare(&event->parcel.id, &buffer->last_retired) > 0)
			buffer->last_retired = event->parcel.id;
		buffer->bytes -= event->cost;
		pfree(event);
	}
}
