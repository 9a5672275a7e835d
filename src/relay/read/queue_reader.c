/*
 * A queued event has no place in the upstream's WAL. Its id has the batch's number, with
 * EVENT_ID_QUEUED set, where another event has its commit's LSN, and it never moves the slot. What
 * the slot does for other events, the table does for these: a row is deleted only once its event is
 * in Kafka or is a stored dead letter.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "relay/deliver/catalog_writer.h"
#include "relay/read/queue_reader.h"
#include "route/wal_message.h"
#include "server/sql.h"
#include "store/queued_events.h"
#include "worker/worker.h"

/* A session nudges the relay when it commits a batch. COMMIT PREPARED does not, hence this poll. */
#define UNASKED_US SECONDS(2)
#define TIDY_US MILLISECONDS(200)

/*
 * How long a new relay leaves the queue alone. One that fails at the stream's first row exits
 * before it has deleted what it sent, so without this wait each of its tries would send the queue
 * again.
 */
#define OPENING_US MILLISECONDS(500)

typedef struct Batch
{
	uint64 number;
	uint64 place;  /* of the last event that was read */
	uint64 first;  /* no row is left before this place */
	size_t stored; /* rows up to there that have yet to be removed */
} Batch;

static void
remove_rows(uint64 batch, const QueuedRange *range)
{
	sql_begin();
	queued_events_remove(batch, range);
	sql_commit();
}

void
queue_reader_open(QueueReader *reader, EventBuffer *buffer, bool exactly_once, uint64 committed,
				  bool expects_more)
{
	list_free_deep(reader->taken);
	*reader = (QueueReader){
		.exactly_once = exactly_once, .expects_more = expects_more, .events = {.buffer = buffer}};
	if (reader->expects_more && !exactly_once)
		reader->opens_at = clock_now() + OPENING_US;
	if (committed)
		remove_rows(committed, &(QueuedRange){.through = PG_INT64_MAX});
}

static bool
is_taken(const QueueReader *reader, uint64 number)
{
	foreach_ptr(const Batch, batch, reader->taken)
		if (batch->number == number)
			return true;
	return false;
}

static void
look(QueueReader *reader, Instant now)
{
	uint64 number = 0;
	MemoryContext caller;
	Batch *batch;

	if (now < reader->look_at &&
		(reader->nudges == worker_control()->nudges || !reader->expects_more))
		return;
	reader->nudges = worker_control()->nudges;
	reader->look_at = reader->expects_more ? now + UNASKED_US : INSTANT_NEVER;
	sql_begin();
	while ((number = queued_events_next_batch(number)) && is_taken(reader, number))
		continue;
	sql_commit();
	if (!number)
		return;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	batch = palloc(sizeof(Batch));
	*batch = (Batch){.number = number};
	reader->taken = lappend(reader->taken, batch);
	MemoryContextSwitchTo(caller);
	reader->state = QUEUE_WAITING;
	reader->look_at = now;
}

/* The batch's rows that have been read. Those whose events are not done with are to be kept. */
static QueuedRange
read_range(const EventBuffer *buffer, const Batch *batch)
{
	QueuedRange range = {
		batch->first, batch->place,
		MemoryContextAllocHuge(CurrentMemoryContext, sizeof(uint64) * batch->stored), 0};

	for (const Event *event = buffer_oldest(buffer); event;
		 event = (Event *) event->entry.link.next)
		if (event->entry.id.commit_lsn == (EVENT_ID_QUEUED | batch->number))
		{
			Assert(range.kept_count < batch->stored);
			range.kept[range.kept_count++] = event->entry.id.row_lsn;
		}
	return range;
}

static void
tidy(QueueReader *reader)
{
	const Batch *open = reader->state == QUEUE_IDLE ? NULL : llast(reader->taken);
	ListCell *cell;

	foreach(cell, reader->taken)
	{
		Batch *batch = lfirst(cell);
		QueuedRange range = read_range(reader->events.buffer, batch);

		if (range.kept_count != batch->stored)
			remove_rows(batch->number, &range);
		batch->stored = range.kept_count;
		batch->first = range.kept_count > 0 ? range.kept[0] : batch->place;
		if (range.kept_count > 0 || batch == open)
			continue;
		reader->taken = foreach_delete_current(reader->taken, cell);
		pfree(batch);
	}
}

static void
tidy_if_due(QueueReader *reader, Instant now)
{
	const EventBuffer *buffer = reader->events.buffer;

	if (reader->exactly_once || !reader->taken || reader->tidied == buffer->settled ||
		(now - reader->tidied_at < TIDY_US &&
		 (buffer_oldest(buffer) || list_length(reader->taken) > 1 || reader->state != QUEUE_IDLE)))
		return;
	tidy(reader);
	reader->tidied = buffer->settled;
	reader->tidied_at = clock_now();
}

static void
begin_batch(QueueReader *reader)
{
	uint64 number = ((Batch *) llast(reader->taken))->number;

	reader->events.commit_lsn = EVENT_ID_QUEUED | number;
	reader->events.commit_time = queued_events_time(number);
	reader->state = QUEUE_READING;
	catalog_writer_forget_letters();
}

void
queue_reader_tend(QueueReader *reader, bool between, bool quiet, Instant now)
{
	if (reader->state == QUEUE_SENDING && quiet)
	{
		reader->state = QUEUE_IDLE;
		tidy(reader);
	}
	tidy_if_due(reader, now);
	if (now >= reader->opens_at)
		reader->opens_at = 0;
	if (reader->state == QUEUE_IDLE && !reader->opens_at)
		look(reader, now);
	if (reader->state == QUEUE_WAITING && between && (quiet || !reader->exactly_once))
		begin_batch(reader);
}

bool
queue_reader_may_have_more(const QueueReader *reader)
{
	return reader->opens_at || reader->state == QUEUE_WAITING || reader->state == QUEUE_READING;
}

int
queue_reader_read(QueueReader *reader, bool *more)
{
	Batch *batch = llast(reader->taken);
	List *events;

	sql_begin();
	events = queued_events_read(batch->number, batch->place);
	sql_commit();
	foreach_ptr(const QueuedEvent, event, events)
	{
		Record record;

		batch->place = event->place;
		batch->stored++;
		reader->events.id = (EventId){reader->events.commit_lsn, event->place, 0, 0};
		wal_message_open(event->message, &record);
		stream_events_add(&reader->events, &record);
	}
	if (!events)
	{
		reader->events.commit_lsn = InvalidXLogRecPtr;
		reader->state = reader->exactly_once ? QUEUE_SENDING : QUEUE_IDLE;
		reader->tidied = PG_UINT64_MAX;
	}
	*more = true;
	return list_length(events);
}

void
queue_reader_close(QueueReader *reader, bool quiet)
{
	if (reader->taken && (!reader->exactly_once || (reader->state == QUEUE_SENDING && quiet)))
		tidy(reader);
}
