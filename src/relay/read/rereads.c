/*
 * A turn serves the lanes in rotation. For each it looks up a batch of unread events, replaces
 * their stand-ins in the buffer with records, and makes ready whatever then has no unread event
 * before it.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "relay/read/rereads.h"
#include "relay/read/unread_event.h"
#include "route/seal.h"
#include "server/sql.h"
#include "store/stale_marks.h"
#include "worker/worker.h"

/* An outbox's event may wait this long for the lookups of a turn. */
#define TURN_US MILLISECONDS(2)
#define BATCH_ROWS 128
#define BATCH_BYTES (256 * 1024)
#define BATCH_MEMORY (1024 * 1024)

/* The part of max_buffer by which the lanes' batches together may go beyond it. */
#define OVERDRAFT_SHARE 16

/* A batch is of one partition, so it may have to look past the events of others. */
#define BATCH_REACH (4 * BATCH_ROWS)

/* A lane that must wait tries again after half of the time that it has waited, within these. */
#define LEAST_RETRY_US MILLISECONDS(1)
#define MOST_RETRY_US MILLISECONDS(50)
#define OBSTACLE_US SECONDS(1)

#define LEAST_UNREAD 2000
#define BUFFER_BYTES_PER_UNREAD 8192

typedef struct Lane
{
	char topic[TOPIC_MAX_LENGTH + 1];
	dlist_node turn;
	EventQueue events;
	int unread;
	int unsettled;	  /* events that were read and made ready; they point here */
	XLogRecPtr as_of; /* nothing leaves until the standbys that may take over have this */
	LookupWait wait;
	const char *locked_table; /* one of the extension's own, if it waits for that instead */
	Instant waiting_since;	  /* for either, or 0 */
	Instant retry_at;
} Lane;

/* Some unread events of one table or partition. */
typedef struct Batch
{
	RowLookup lookup;
	Event *events[BATCH_ROWS];
	UnreadEvent unread[BATCH_ROWS];
	LookupRow rows[BATCH_ROWS];
} Batch;

static int
least_unread(const Rereads *rereads)
{
	return (int) Min(rereads->buffer->limit / BUFFER_BYTES_PER_UNREAD + 1, LEAST_UNREAD);
}

void
rereads_open(Rereads *rereads, Upstream *upstream, EventBuffer *buffer, bool exactly_once)
{
	HASHCTL control = {.keysize = TOPIC_MAX_LENGTH + 1, .entrysize = sizeof(Lane)};

	*rereads = (Rereads){.upstream = upstream,
						 .buffer = buffer,
						 .has_one_lane = exactly_once,
						 .lanes = hash_create("lanes", 16, &control, HASH_ELEM | HASH_STRINGS)};
	rereads->most_unread = least_unread(rereads);
	dlist_init(&rereads->turns);
}

static Lane *
find_lane(const Rereads *rereads, const char *topic)
{
	return hash_search(rereads->lanes, rereads->has_one_lane ? "" : topic, HASH_FIND, NULL);
}

static Lane *
open_lane(Rereads *rereads, const char *topic)
{
	bool found;
	Lane *lane =
		hash_search(rereads->lanes, rereads->has_one_lane ? "" : topic, HASH_ENTER, &found);

	if (!found)
	{
		memset(&lane->turn, 0, sizeof(Lane) - offsetof(Lane, turn));
		dlist_push_tail(&rereads->turns, &lane->turn);
	}
	return lane;
}

static void
hold(Rereads *rereads, Lane *lane, Event *event)
{
	event->state = EVENT_HELD;
	queue_push(&lane->events, event);
	rereads->held++;
}

bool
rereads_hold(Rereads *rereads, Event *event)
{
	Lane *lane = find_lane(rereads, event->stored->topic);

	if (!lane || !lane->events.head)
		return false;
	hold(rereads, lane, event);
	return true;
}

void
rereads_add(Rereads *rereads, Event *event)
{
	Lane *lane = open_lane(rereads, event->stored->topic);

	event->is_unread = true;
	hold(rereads, lane, event);
	lane->unread++;
	rereads->unread++;
}

static UnreadTable *
table_of(const Event *event)
{
	return unread_event_table(event_record(event).value);
}

void
rereads_forget(Rereads *rereads)
{
	dlist_iter each;

	dlist_foreach(each, &rereads->turns)
	{
		Lane *lane = dlist_container(Lane, turn, each.cur);

		for (Event *event; (event = queue_pop(&lane->events));)
			if (event->is_unread)
				unread_table_release(table_of(event));
			else if (event->unsettled == &lane->unsettled)
				event->unsettled = NULL;
		lane->unread = 0;
		lane->as_of = InvalidXLogRecPtr;
		lane->waiting_since = lane->retry_at = 0;
	}
	rereads->held = rereads->unread = 0;
}

static void
finish(Rereads *rereads, Lane *lane, Event *event, const UnreadEvent *unread, const char *fault)
{
	Record record = unread_event_finish(rereads->router, unread, fault);

	if (event->has_fault)
		record.fault = event_record(event).fault;
	buffer_replace(rereads->buffer, event, &record);
	event->is_unread = false;
	event->unsettled = &lane->unsettled;
	lane->unread--;
	rereads->unread--;
	unread_table_release(unread->table);
}

static void
gather(Batch *batch, Event *first, size_t most_bytes)
{
	const UnreadTable *table = table_of(first);
	int most_rows = Max((int) (BATCH_ROWS * most_bytes / BATCH_BYTES), 1);
	int count = 0, reach = BATCH_REACH;

	for (Event *event = first; event && count < most_rows && reach-- > 0; event = event->next)
		if (event->is_unread && table_of(event) == table)
		{
			UnreadEvent *unread = &batch->unread[count];

			*unread = unread_event_unpack(event_record(event).value);
			batch->rows[count] = (LookupRow){unread->provenance.xid, .values = unread->values};
			batch->events[count++] = event;
		}
	batch->lookup = (RowLookup){.table = table->member,
								.column_count = list_length(table->captured->capture->fields),
								.columns = table->columns,
								.row_count = count,
								.rows = batch->rows,
								.most_bytes = most_bytes};
}

/* The last event that was read and has a placeholder which no later record need replace, or NULL.
 */
static const UnreadEvent *
find_lasting_placeholder(const Batch *batch)
{
	const Captured *captured = batch->unread[0].table->captured;
	const CaptureOptions *options = &captured->capture->options;

	for (int i = batch->lookup.done - 1; i >= 0; i--)
	{
		const LookupRow *row = &batch->rows[i];

		if (row->is_gone ? options->skips_deletes || options->skips_updates
						 : !row->fault && captured_image_lacks_values(captured, row->values))
			return &batch->unread[i];
	}
	return NULL;
}

/*
 * Whether the answer may be used. The capture is looked at after the rows, so that it is at least
 * as new as they are. If it has changed, they are read again.
 *
 * A mark commits before the record leaves, and reaches the standbys before it too. It dates from
 * the update, so the snapshot that follows a dropped column clears it, however late it is made.
 */
static bool
accept_answer(Rereads *rereads, Lane *lane, Batch *batch)
{
	UnreadTable *table = batch->unread[0].table;
	MemoryContext caller = sql_enter();
	const UnreadEvent *lasting = NULL;
	bool is_accepted = false;

	if (!sql_try_lock_own_table("sources"))
		lane->locked_table = "sources";
	else if (!unread_table_follow_capture(rereads->router, table))
	{
		lasting = find_lasting_placeholder(batch);
		if (!(is_accepted = !lasting || stale_marks_try_lock()))
			lane->locked_table = "stale_marks";
	}
	if (is_accepted && lasting)
	{
		const Provenance *update = &lasting->provenance;

		stale_marks_add_from_stream(&(StreamMark){
			table->captured->table->table.oid, STALE_PLACEHOLDER, seal_full_xid(update->xid),
			update->lsn, update->commit_lsn, update->commit_time});
	}
	sql_leave(caller);
	if (lasting)
		batch->lookup.as_of = UPSTREAM_ASK(rereads->upstream, wal_end);
	return is_accepted;
}

static void
note_wait(Lane *lane, Instant now)
{
	if (!lane->waiting_since)
		lane->waiting_since = now;
	lane->retry_at = now + Min(Max((now - lane->waiting_since) / 2, LEAST_RETRY_US), MOST_RETRY_US);
}

/*
 * The stream takes any room in the buffer first. If a full buffer allowed only one row at a time,
 * each would take a round trip to Kafka, and the buffer would stay full.
 */
static size_t
batch_bytes(const Rereads *rereads)
{
	if (buffer_has_room(rereads->buffer))
		return BATCH_BYTES;
	return Min(rereads->buffer->limit / OVERDRAFT_SHARE / hash_get_num_entries(rereads->lanes),
			   BATCH_BYTES);
}

/* Returns how many events it has read. */
static int
read_batch(Rereads *rereads, Lane *lane, Instant deadline)
{
	Batch *batch = palloc(sizeof(Batch));
	RowLookup *lookup = &batch->lookup;

	gather(batch, lane->events.head, batch_bytes(rereads));
	lookup->deadline = deadline;
	UPSTREAM_DO(rereads->upstream, look_up_rows, lookup);
	lane->wait = lookup->wait;
	lane->locked_table = NULL;
	if (lookup->done == 0 || !accept_answer(rereads, lane, batch))
		return 0;
	for (int i = 0; i < lookup->done; i++)
		finish(rereads, lane, batch->events[i], &batch->unread[i], batch->rows[i].fault);
	lane->as_of = lookup->as_of;
	return lookup->done;
}

/*
 * skip_topic() is about to make a dead letter of the event, so it need not wait for its value. A
 * retry reads the whole row anyway.
 */
static bool
is_skipped(const Event *event)
{
	const TopicSkip *skip = &worker_control()->topic_skip;

	return request_pending(&skip->request) && event->entry.id.commit_lsn < skip->before_lsn &&
		   strcmp(event->stored->topic, skip->topic) == 0;
}

/* Makes the events ready that are at the front and have their records. False if they must wait. */
static bool
release(Rereads *rereads, Lane *lane)
{
	Event *event;

	if (lane->as_of && UPSTREAM_ASK(rereads->upstream, standby_wait, lane->as_of))
		return false;
	lane->as_of = InvalidXLogRecPtr;
	while ((event = lane->events.head) && (!event->is_unread || is_skipped(event)))
	{
		if (event->is_unread)
		{
			UnreadEvent unread = unread_event_unpack(event_record(event).value);

			finish(rereads, lane, event, &unread, NULL);

			/* The caller may still cancel, and the placeholder must not go to Kafka then. */
			buffer_set_reason(event, &(Verdict){.cause = CAUSE_TOPIC_SKIPPED});
			event->skipped = true;
			MemoryContextReset(rereads->batch_context);
		}
		lane->unsettled += event->unsettled == &lane->unsettled;
		lane->waiting_since = lane->retry_at = 0;
		event->state = EVENT_READY;
		queue_push(&rereads->buffer->ready, queue_pop(&lane->events));
		rereads->held--;
	}
	return true;
}

static bool
may_read(const Rereads *rereads, const Lane *lane)
{
	return lane->events.head &&
		   (buffer_has_room(rereads->buffer) || lane->unsettled == 0 || lane->waiting_since);
}

/* Returns how many events it has read. */
static int
serve(Rereads *rereads, Lane *lane, Instant now, Instant deadline)
{
	int count = 0;

	if (now < lane->retry_at && !is_skipped(lane->events.head))
		return 0;
	if (release(rereads, lane))
	{
		if (!may_read(rereads, lane))
			return 0;
		if ((count = read_batch(rereads, lane, deadline)) > 0 && release(rereads, lane))
			return count;
	}
	note_wait(lane, now);
	return count;
}

/*
 * While a lane waits, the stream is read on for the other topics' sake, and the lane grows. When it
 * then moves again, the stream may add one unread event for each two that are read, so the lane
 * shrinks and the stream never stands still for all of it.
 */
static void
set_most_unread(Rereads *rereads, int read, int waiting)
{
	int least = least_unread(rereads);

	rereads->most_unread =
		Max(Min(rereads->most_unread - read / 2, rereads->unread + least), waiting + least);
}

/* Frees the lanes that are done with. Returns how many unread events are in lanes that wait. */
static int
tidy(Rereads *rereads)
{
	dlist_mutable_iter each;
	int waiting = 0;

	dlist_foreach_modify(each, &rereads->turns)
	{
		Lane *lane = dlist_container(Lane, turn, each.cur);

		waiting += lane->waiting_since ? lane->unread : 0;
		if (lane->events.head || lane->unsettled > 0)
			continue;
		dlist_delete(&lane->turn);
		hash_search(rereads->lanes, lane->topic, HASH_REMOVE, NULL);
	}
	return waiting;
}

void
rereads_work(Rereads *rereads, Instant now)
{
	Instant deadline = now + TURN_US;
	long lanes = hash_get_num_entries(rereads->lanes);
	MemoryContext caller;
	int read = 0;

	if (lanes == 0)
		return;
	if (!rereads->batch_context)
		rereads->batch_context = AllocSetContextCreate(TopMemoryContext, "rereads", BATCH_MEMORY,
													   BATCH_MEMORY, BATCH_MEMORY);
	caller = MemoryContextSwitchTo(rereads->batch_context);
	for (long idle = 0; idle < lanes && now < deadline; now = clock_now())
	{
		Lane *lane = dlist_head_element(Lane, turn, &rereads->turns);
		int count = lane->events.head ? serve(rereads, lane, now, deadline) : 0;

		dlist_move_tail(&rereads->turns, &lane->turn);
		idle = count > 0 ? 0 : idle + 1;
		read += count;
		MemoryContextReset(rereads->batch_context);
	}
	MemoryContextSwitchTo(caller);
	set_most_unread(rereads, read, tidy(rereads));
}

Instant
rereads_due(const Rereads *rereads)
{
	Instant due = INSTANT_NEVER;
	dlist_iter each;

	dlist_foreach(each, unconstify(dlist_head *, &rereads->turns))
	{
		const Lane *lane = dlist_container(Lane, turn, each.cur);

		if (lane->as_of || may_read(rereads, lane))
			due = Min(due, lane->retry_at);
	}
	return due;
}

const Event *
rereads_first_held(const Rereads *rereads)
{
	return rereads->has_one_lane && rereads->held > 0 ? find_lane(rereads, "")->events.head : NULL;
}

Problem *
rereads_obstacle(const Rereads *rereads, const char *topic, Instant now)
{
	const Lane *lane = rereads->held > 0 ? find_lane(rereads, topic) : NULL;
	const char *table;

	if (!lane || !lane->waiting_since || now - lane->waiting_since < OBSTACLE_US)
		return NULL;
	if (lane->as_of)
		return UPSTREAM_ASK(rereads->upstream, standby_wait, lane->as_of);
	if (lane->locked_table)
		return PROBLEM(TABLE_LOCKED, lane->locked_table, "another transaction");
	table = description_name(table_of(lane->events.head)->captured->table);
	return lane->wait == LOOKUP_WAITS_FOR_LOCK ? PROBLEM(LONG_VALUE_LOCKED, table)
											   : PROBLEM(LONG_VALUE_UNSEEN, table);
}
