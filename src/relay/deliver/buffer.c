/*
 * Keeps events, counts what they cost, and words the reason that a dead letter and `stats` show.
 *
 * Events are in malloc's memory. They are freed in any order, and in a memory context one that
 * waits would keep its whole block.
 */
#include "postgres.h"

#include "pgtime.h"

#include "relay/deliver/buffer.h"
#include "server/compat.h"
#include "server/encoding.h"
#include "server/problem.h"

/* What the sender and librdkafka allocate for a record, and for each further header. */
#define SENDER_OVERHEAD 640
#define HEADER_OVERHEAD_FACTOR 8

#define PERIOD_US MILLISECONDS(100)
#define LEAST_RECENT_BYTES ((size_t) 16 * 1024 * 1024)

static void *
allocated(void *pointer, size_t size)
{
	if (!pointer)
		problem_raise(problem_detail(PROBLEM(OUT_OF_MEMORY),
									 "Failed on a request of %zu bytes for an event.", size));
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

Event *
buffer_add(EventBuffer *buffer, const Record *record, EventId id, TimestampTz commit_time)
{
	size_t size = VARHDRSZ + record->value.length + record->topic.length + 1 + record->key.length +
				  record->headers.length + record->source.length + record->fault.length +
				  record->bad_headers.length + record->row_key.length + record->subject.length;
	Event *event = allocated(malloc(sizeof(Event) + size), size);
	Record *copy = &event->record;
	char *room = (char *) (event + 1);

	*event = (Event){.record = *record, .commit_time = commit_time, .period = buffer->period};
	SET_VARSIZE(room, VARHDRSZ + record->value.length);
	room += VARHDRSZ;
	copy->value = bytes_copy_to(record->value, &room);
	copy->topic = bytes_copy_to(record->topic, &room);
	*room++ = '\0';
	copy->key = bytes_copy_to(record->key, &room);
	copy->headers = bytes_copy_to(record->headers, &room);
	copy->source = bytes_copy_to(record->source, &room);
	copy->fault = bytes_copy_to(record->fault, &room);
	copy->row_key = bytes_copy_to(record->row_key, &room);
	copy->subject = bytes_copy_to(record->subject, &room);
	copy->bad_headers = bytes_copy_to(record->bad_headers, &room);

	/* The bytes are held again by the sender, and in the request that carries them. */
	event->cost = sizeof(Event) + SENDER_OVERHEAD + 3 * size + record->key.length +
				  HEADER_OVERHEAD_FACTOR * record->headers.length;
	buffer->bytes += event->cost;
	buffer->recent_bytes[event->period % 2] += event->cost;
	ledger_add(&buffer->ledger, &event->entry, id);
	return event;
}

static char *
in_utc(int64 unix_ms)
{
	pg_time_t seconds = unix_ms / 1000;
	char text[64];

	pg_strftime(text, sizeof(text), "%Y-%m-%d %H:%M:%S UTC", pg_gmtime(&seconds));
	return pstrdup(text);
}

static char *
bad_timestamp(const Event *event, int64 limit_ms)
{
	int64 timestamp = event->record.timestamp_ms;
	int64 lead = timestamp - timestamp_to_unix_ms(event->commit_time);
	const char *side = lead > 0 ? "after" : "before";

	return psprintf("timestamp %s (%lld) is %lld ms %s the commit, beyond the topic's "
					"message.timestamp.%s.max.ms%s. The likely cause is a column without a time "
					"zone, which is taken as UTC",
					in_utc(timestamp), (long long) timestamp, (long long) (lead > 0 ? lead : -lead),
					side, side,
					limit_ms == LIMIT_UNKNOWN ? "" : psprintf(" of %lld", (long long) limit_ms));
}

static char *
describe(const Event *event, const Verdict *verdict)
{
	const Record *record = &event->record;

	if (record->fault.data)
		return encoding_from_utf8(record->fault);
	switch ((Cause) verdict->cause)
	{
		case CAUSE_OVER_LIMIT:
			return psprintf(
				"the record is too large for message.max.bytes: its payload is %zu bytes",
				record->value.length);
		case CAUSE_TOO_LARGE:
			return psprintf(
				"the record is too large for the topic's max.message.bytes: its payload "
				"is %zu bytes (%s)",
				record->value.length, encoding_from_utf8(verdict->reason));
		case CAUSE_BAD_TIMESTAMP:
			return bad_timestamp(event, verdict->limit_ms);
		case CAUSE_AGED_TIMESTAMP:
			return psprintf(
				"its timestamp %s has grown too old for topic \"%s\" while it waited. Raise "
				"the topic's message.timestamp.before.max.ms, and the relay goes on",
				in_utc(record->timestamp_ms), record->topic.data);
		case CAUSE_NO_TOPIC:
			if (verdict->reason.length > 0)
				return psprintf("topic \"%s\" does not exist after missing_topic_timeout, and "
								"could not be created: %s",
								record->topic.data, encoding_from_utf8(verdict->reason));
			return psprintf("topic \"%s\" does not exist after missing_topic_timeout",
							record->topic.data);
		case CAUSE_NO_PARTITION:
			return psprintf("topic \"%s\" has no partition %d", record->topic.data,
							record->partition);
		case CAUSE_MISFIT:
			return psprintf("the payload does not fit %s", encoding_from_utf8(verdict->reason));
		case CAUSE_TOPIC_SKIPPED:
			return psprintf("it waited for topic \"%s\" when skip_topic() was called",
							record->topic.data);
		case CAUSE_NONE:
		case CAUSE_REJECTED:
			break;
	}
	return psprintf("the broker rejected the record (%s)", encoding_from_utf8(verdict->reason));
}

void
buffer_set_reason(Event *event, const Verdict *verdict)
{
	char *reason = describe(event, verdict);
	char *copy = allocated(strdup(reason), strlen(reason));

	free(event->reason);
	event->reason = copy;
	event->aged = verdict->cause == CAUSE_AGED_TIMESTAMP;
	pfree(reason);
}

void
buffer_settle(EventBuffer *buffer, Event *event)
{
	Assert(buffer->bytes >= event->cost);
	ledger_settle(&buffer->ledger, &event->entry);
	buffer->bytes -= event->cost;
	if (buffer->period - event->period < 2)
		buffer->recent_bytes[event->period % 2] -= event->cost;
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
	if (now < buffer->period_ends)
		return;
	buffer->recent_bytes[++buffer->period % 2] = 0;
	buffer->period_ends = now + PERIOD_US;
}
