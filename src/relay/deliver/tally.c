/*
 * Counting an event touches only this process's memory. The shared lock is taken once a turn, to
 * add what has gathered to the relay's entry.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "relay/deliver/tally.h"
#include "server/encoding.h"
#include "server/shared_lists.h"
#include "server/sql.h"
#include "store/capture_state.h"
#include "worker/report.h"
#include "worker/worker.h"

#define MOST_IDLE_TALLIES 1000

/* One topic's counts since they were last published. */
typedef struct Tally
{
	char topic[TOPIC_MAX_LENGTH + 1];
	uint64 events;
	uint64 bytes;
	TimestampTz first_commit_at;
	struct Tally *next_changed;
	int place; /* in RelayCounters.topics when last seen there */
} Tally;

static struct
{
	uint64 received;
	uint64 heartbeats;
	uint64 latency_counts[SHARED_LATENCY_BOUNDS + 1];
	uint64 latency_sum_us;
	TimestampTz delivered_at;
	HTAB *tallies;
	Tally *changed;
	Tally *last_found;
} pending;

/*
 * A session that changes dead_letters says so when it commits, but COMMIT PREPARED cannot. So while
 * there are dead letters, they are counted this often even if nobody has asked.
 */
#define UNASKED_US (10 * USECS_PER_SEC)

/*
 * Delivery waits during a count, so a slow one is followed by a rest of REST_FACTOR times its
 * length.
 */
#define SLOW_US 20000
#define REST_FACTOR 50

static struct
{
	bool done;
	uint64 changes; /* RelayControl.letters_changed as of then */
	TimestampTz at;
	TimestampTz rest_until;
} last_count;

void
tally_received(void)
{
	pending.received++;
}

void
tally_heartbeat(void)
{
	pending.heartbeats++;
}

static Tally *
find_tally(const char *topic)
{
	HASHCTL control = {.keysize = TOPIC_MAX_LENGTH + 1, .entrysize = sizeof(Tally)};
	Tally *tally = pending.last_found;
	bool found;

	if (tally && strcmp(tally->topic, topic) == 0)
		return tally;
	if (!pending.tallies)
		pending.tallies = hash_create("tallies", 16, &control, HASH_ELEM | HASH_STRINGS);
	tally = hash_search(pending.tallies, topic, HASH_ENTER, &found);
	if (!found)
		tally->events = tally->bytes = tally->place = 0;
	return pending.last_found = tally;
}

void
tally_delivered(const Event *event, TimestampTz now)
{
	Tally *tally = find_tally(event->stored->topic);
	int64 latency = Max(now - event->commit_time, 0);
	int bucket = 0;

	while (bucket < SHARED_LATENCY_BOUNDS && latency > shared_latency_bounds[bucket])
		bucket++;
	pending.latency_counts[bucket]++;
	pending.latency_sum_us += (uint64) latency;
	pending.delivered_at = now;
	if (tally->events++ == 0)
	{
		tally->first_commit_at = event->commit_time;
		tally->next_changed = pending.changed;
		pending.changed = tally;
	}
	tally->bytes += event->stored->lengths[STORED_VALUE];
}

/* `place` is where to look first, and receives where the topic is. The caller holds the lock. */
static TopicStats *
find_topic(RelayCounters *counters, const char *topic, int *place)
{
	if (*place < counters->topic_count && strcmp(counters->topics[*place].topic, topic) == 0)
		return &counters->topics[*place];
	if (*place == SHARED_MAX_TOPICS && counters->topic_count == SHARED_MAX_TOPICS)
		return &counters->other_topics;
	for (*place = 0; *place < counters->topic_count; (*place)++)
		if (strcmp(counters->topics[*place].topic, topic) == 0)
			return &counters->topics[*place];
	if (*place == SHARED_MAX_TOPICS)
		return &counters->other_topics;
	strlcpy(counters->topics[counters->topic_count++].topic, topic, TOPIC_MAX_LENGTH + 1);
	return &counters->topics[*place];
}

void
tally_dead_letter(const Event *event)
{
	RelayCounters *counters = &report_entry->status.counters;
	Bytes topic = event_record(event).topic;
	int place = 0;

	shared_lock(LW_EXCLUSIVE);
	counters->dead_letters++;
	report_entry->status.dead_letters_waiting++;
	(topic_is_legal(topic) ? find_topic(counters, topic.data, &place) : &counters->other_topics)
		->dead_letters++;
	shared_unlock();
}

bool
tally_has_provisional(void)
{
	return pending.changed != NULL;
}

void
tally_visit_provisional(TallyVisit visit, void *argument)
{
	for (const Tally *tally = pending.changed; tally; tally = tally->next_changed)
		visit(argument, tally->topic, tally->events, tally->first_commit_at);
}

void
tally_forget_deliveries(void)
{
	for (Tally *tally = pending.changed; tally; tally = tally->next_changed)
		tally->events = tally->bytes = 0;
	memset(pending.latency_counts, 0, sizeof(pending.latency_counts));
	pending.latency_sum_us = 0;
	pending.changed = NULL;
	if (pending.tallies && hash_get_num_entries(pending.tallies) > MOST_IDLE_TALLIES)
	{
		hash_destroy(pending.tallies);
		pending.tallies = NULL;
		pending.last_found = NULL;
	}
}

void
tally_publish_deliveries(void)
{
	RelayCounters *counters = &report_entry->status.counters;

	if (!pending.changed)
		return;
	shared_lock(LW_EXCLUSIVE);
	for (Tally *tally = pending.changed; tally; tally = tally->next_changed)
	{
		TopicStats *topic = find_topic(counters, tally->topic, &tally->place);

		topic->events_delivered += tally->events;
		topic->bytes_delivered += tally->bytes;
		counters->events_delivered += tally->events;
		counters->bytes_delivered += tally->bytes;
		counters->last_delivery_at = topic->last_delivery_at = pending.delivered_at;
	}
	for (int i = 0; i <= SHARED_LATENCY_BOUNDS; i++)
		counters->latency_counts[i] += pending.latency_counts[i];
	counters->latency_sum_us += pending.latency_sum_us;
	counters->events_received += pending.received;
	pending.received = 0;
	report_entry->control.restart_state.made_progress = true;
	report_entry->control.restart_state.small_transactions = false;
	shared_unlock();
	tally_forget_deliveries();
}

void
tally_progress(const EventBuffer *buffer, XLogRecPtr received, XLogRecPtr confirmed,
			   TimestampTz oldest_commit)
{
	RelayStatus *status = &report_entry->status;

	shared_lock(LW_EXCLUSIVE);
	status->received_lsn = received;
	status->confirmed_lsn = confirmed;
	status->oldest_commit_at = oldest_commit;
	status->events_in_flight = buffer->ledger.unsettled.length;
	status->buffer_bytes = buffer->bytes;
	status->counters.events_received += pending.received;
	status->counters.heartbeats += pending.heartbeats;
	pending.received = pending.heartbeats = 0;
	shared_unlock();
	report_turn();
}

void
tally_captures(const List *states)
{
	CaptureStatus *statuses = palloc(sizeof(CaptureStatus) * list_length(states));
	List *captures = NIL;

	foreach_ptr(const CaptureState, state, states)
	{
		Bytes name = encoding_utf8_copy(state->name);
		CaptureStatus *status = &statuses[foreach_current_index(state)];

		*status = (CaptureStatus){pnstrdup(name.data, name.length), state->topic, state->phase,
								  state->stale_since, state->verified_at};
		captures = lappend(captures, status);
	}
	shared_lists_set_captures(report_entry, captures);
}

static bool
count_is_due(TimestampTz now)
{
	if (now < last_count.rest_until && now >= last_count.at)
		return false;
	return !last_count.done || last_count.changes != worker_control()->letters_changed ||
		   (report_entry->status.dead_letters_waiting > 0 && now - last_count.at > UNASKED_US);
}

void
tally_count_letters(void)
{
	TimestampTz now = GetCurrentTimestamp();
	MemoryContext caller = CurrentMemoryContext;
	int64 spent;
	Oid table;

	if (!count_is_due(now))
		return;
	sql_begin();
	MemoryContextSwitchTo(CurTransactionContext);
	table = sql_own_table("dead_letters");
	last_count.changes = worker_control()->letters_changed;
	if ((last_count.done = OidIsValid(table) && ConditionalLockRelationOid(table, AccessShareLock)))
	{
		uint64 count =
			strtoull(sql_value(sql("SELECT count(*) FROM pglsn_kafka.dead_letters")), NULL, 10);

		shared_lock(LW_EXCLUSIVE);
		report_entry->status.letters_counted = true;
		report_entry->status.dead_letters_waiting = count;
		shared_unlock();
	}
	MemoryContextSwitchTo(caller);
	sql_commit();
	last_count.at = now;
	spent = GetCurrentTimestamp() - now;
	last_count.rest_until = now + (spent > SLOW_US || !last_count.done ? REST_FACTOR * spent : 0);
}
