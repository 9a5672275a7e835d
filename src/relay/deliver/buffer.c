/*
 * Keeps events, and counts what they cost.
 *
 * Adding an event calls no allocator: its record goes to the store, and the Event itself is one
 * that was settled before. Only a record that the store refuses is in malloc's memory.
 */
#include "postgres.h"

#include "relay/deliver/buffer.h"
#include "relay/deliver/reasons.h"
#include "server/compat.h"
#include "server/problem.h"

/* What the sender and librdkafka allocate for a record, and for each further header. */
#define SENDER_OVERHEAD 600
#define HEADER_OVERHEAD_FACTOR 8

#define PERIOD_US MILLISECONDS(100)

/* The window's parts, as fractions of max_buffer. By default they are 10 MB and 32 kB. */
#define LEAST_WINDOW ((size_t) 10 * 1024 * 1024)
#define FIXED_SHARE 8
#define PARTITION_SHARE 2048

StaticAssertDecl(STORED_VALUE_ROOM == VARHDRSZ, "a stored value must be usable as a bytea");

static void *
allocated(void *pointer, size_t size)
{
	if (!pointer)
		problem_raise(problem_detail(PROBLEM(OUT_OF_MEMORY),
									 "Failed on a request of %zu bytes for an event.", size));
	return pointer;
}

void
buffer_open(EventBuffer *buffer, size_t limit)
{
	if (!record_store_open(&buffer->store, limit))
		PROBLEM_RAISE(STORE_NOT_MADE, strerror(errno));
	buffer->limit = limit;
	buffer_note_partitions(buffer, 0);
}

void
buffer_reset(EventBuffer *buffer, XLogRecPtr start, EventId last_done)
{
	while (buffer_oldest(buffer))
		buffer_settle(buffer, buffer_oldest(buffer));
	Assert(buffer->bytes == 0);
	buffer->ready = (EventQueue){0};
	ledger_init(&buffer->ledger, start, last_done);
}

static void
add_page(EventBuffer *buffer)
{
	size_t size = EVENTS_PER_PAGE * sizeof(Event);
	Event *page;

	buffer->pages =
		allocated(realloc(buffer->pages, (buffer->page_count + 1) * sizeof(Event *)), size);
	page = buffer->pages[buffer->page_count] = allocated(malloc(size), size);
	for (int i = EVENTS_PER_PAGE - 1; i >= 0; i--)
	{
		page[i] = (Event){.next = buffer->spare,
						  .ticket = buffer->page_count * EVENTS_PER_PAGE + i,
						  .state = EVENT_SPARE};
		buffer->spare = &page[i];
	}
	buffer->page_count++;
}

/*
 * The most memory that the event can take in both processes. Its bytes are held again in the
 * request that carries them. The sender also copies a record that is not in the store, or that it
 * has to serialize.
 */
static inline size_t
cost_of(const Event *event)
{
	const StoredRecord *stored = event->stored;

	return sizeof(Event) + SENDER_OVERHEAD +
		   (event->is_shared && !stored->serialization ? 2 : 3) * event->size +
		   stored->lengths[STORED_KEY] +
		   (size_t) HEADER_OVERHEAD_FACTOR * stored->lengths[STORED_HEADERS];
}

static inline void
store_record(EventBuffer *buffer, Event *event, const Record *record, EventId id)
{
	size_t size = stored_record_size(record), cost;
	StoredRecord *shared = record_store_take(&buffer->store, size);
	char *value;

	event->stored = shared ? shared : allocated(malloc(size), size);
	value =
		stored_record_write(event->stored, record, id, timestamp_to_unix_ms(event->commit_time));
	SET_VARSIZE(value - VARHDRSZ, VARHDRSZ + record->value.length);
	event->size = size;
	event->period = buffer->period;
	event->is_shared = shared != NULL;
	event->has_fault = record->fault.data != NULL;
	cost = cost_of(event);
	buffer->bytes += cost;
	buffer->recent_bytes[event->period % 2] += cost;
}

static inline void
free_record(EventBuffer *buffer, const Event *event)
{
	size_t cost = cost_of(event);

	Assert(buffer->bytes >= cost);
	buffer->bytes -= cost;
	if (buffer->period - event->period < 2)
		buffer->recent_bytes[event->period % 2] -= cost;
	if (event->is_shared)
		record_store_free(&buffer->store, event->stored, event->size);
	else
		free(event->stored);
}

Event *
buffer_add(EventBuffer *buffer, const Record *record, EventId id, TimestampTz commit_time)
{
	Event *event;

	if (!buffer->spare)
		add_page(buffer);
	event = buffer->spare;
	buffer->spare = event->next;
	for (size_t offset = 0; buffer->spare && offset < sizeof(Event); offset += 64)
		__builtin_prefetch((char *) buffer->spare + offset);
	*event = (Event){.commit_time = commit_time, .ticket = event->ticket, .state = EVENT_READY};
	store_record(buffer, event, record, id);
	ledger_add(&buffer->ledger, &event->entry, id);
	return event;
}

void
buffer_replace(EventBuffer *buffer, Event *event, const Record *record)
{
	Event before = *event;

	Assert(event->state == EVENT_HELD);
	store_record(buffer, event, record, event->entry.id);
	free_record(buffer, &before);
}

void
buffer_set_reason(Event *event, const Verdict *verdict)
{
	Record record = event_record(event);
	char *reason = reasons_describe(&record, event->stored->commit_time_ms, verdict);
	char *copy = allocated(strdup(reason), strlen(reason));

	free(event->reason);
	event->reason = copy;
	event->aged = verdict->cause == CAUSE_AGED_TIMESTAMP;
	pfree(reason);
}

void
buffer_settle(EventBuffer *buffer, Event *event)
{
	Assert(event->state != EVENT_SPARE);
	ledger_settle(&buffer->ledger, &event->entry);
	buffer->settled++;
	if (event->unsettled)
		(*event->unsettled)--;
	if (event->reason)
		free(event->reason);
	free_record(buffer, event);
	event->state = EVENT_SPARE;
	event->next = buffer->spare;
	buffer->spare = event;
}

void
buffer_take_back(EventBuffer *buffer)
{
	buffer->ready = (EventQueue){0};
	for (Event *event = buffer_oldest(buffer); event; event = (Event *) event->entry.link.next)
		if (event->state == EVENT_READY || event->state == EVENT_SENT)
		{
			event->state = EVENT_READY;
			queue_push(&buffer->ready, event);
		}
}

void
buffer_note_time(EventBuffer *buffer, Instant now)
{
	if (now < buffer->period_ends)
		return;
	buffer->recent_bytes[++buffer->period % 2] = 0;
	buffer->period_ends = now + PERIOD_US;
}

void
buffer_note_partitions(EventBuffer *buffer, uint32 count)
{
	size_t least = Max(buffer->limit / FIXED_SHARE, LEAST_WINDOW);
	uint64 wanted = least + (uint64) count * (buffer->limit / PARTITION_SHARE);

	buffer->window = Max(least, Min(wanted, buffer->limit / 4 * 3));
}

void
buffer_shed_memory(EventBuffer *buffer)
{
	record_store_shed(&buffer->store);
	if (buffer_oldest(buffer))
		return;
	while (buffer->page_count > 0)
		free(buffer->pages[--buffer->page_count]);
	buffer->spare = NULL;
}
