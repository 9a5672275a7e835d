#include "postgres.h"

#include "utils/timestamp.h"

#include "sender/batching.h"
#include "sender/topics.h"
#include "settings/settings.h"

#define COUNT_VALID_US USECS_PER_SEC
#define MOST_IN_FLIGHT 5

/* Far less than the time after which a broker forgets a producer. */
#define TRUST_US (60 * USECS_PER_SEC)

void
topics_init(Topics *topics)
{
	HASHCTL control = {
		.keysize = TOPIC_MAX_LENGTH + 1, .entrysize = sizeof(Topic), .hcxt = CurrentMemoryContext};

	*topics = (Topics){
		.context = CurrentMemoryContext,
		.table = hash_create("topics", 16, &control, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT)};
}

Topic *
topics_find(Topics *topics, Bytes name)
{
	Topic *topic = topics->last_found;
	bool found;

	if (topic && memcmp(topic->name, name.data, name.length + 1) == 0)
		return topic;
	topic = hash_search(topics->table, name.data, HASH_ENTER, &found);
	if (!found)
	{
		memset(topic, 0, sizeof(Topic));
		memcpy(topic->name, name.data, name.length);
		topic->tally.topic = topic->name;
	}
	return topics->last_found = topic;
}

void
topics_enqueue(Topics *topics, Event *event, bool at_front)
{
	Topic *topic = event->topic;

	event->state = EVENT_QUEUED;
	if (at_front)
		queue_push_front(&topic->queue, event);
	else
		queue_push(&topic->queue, event);
	if (topic->waiting)
		return;
	topic->waiting = true;
	topic->next_waiting = topics->waiting;
	topics->waiting = topic;
}

void
topics_reset(Topics *topics, bool handles)
{
	HASH_SEQ_STATUS scan;
	Topic *topic;

	hash_seq_init(&scan, topics->table);
	while ((topic = hash_seq_search(&scan)))
	{
		if (handles)
			topic->handle = NULL;
		topic->queue = (EventQueue){0};
		topic->waiting = topic->scouting = false;
		topic->in_flight = 0;
		for (int i = 0; i < topic->lane_count; i++)
			topic->lanes[i] = (Lane){0};
	}
	topics->waiting = NULL;
}

static void
widen(const Topics *topics, Topic *topic)
{
	int count = Max(producer_partition_count(topic->handle), topic->partitions_seen);
	Lane *lanes;

	if (count <= topic->lane_count)
		return;
	lanes = MemoryContextAllocZero(topics->context, sizeof(Lane) * count);
	if (topic->lanes)
	{
		memcpy(lanes, topic->lanes, sizeof(Lane) * topic->lane_count);
		pfree(topic->lanes);
	}
	topic->lanes = lanes;
	topic->lane_count = count;
}

void
topics_start_burst(Topic *topic, size_t batch_bytes)
{
	topic->batch_bytes = topic->in_flight < MOST_IN_FLIGHT ? batch_bytes : 0;
	for (int i = 0; topic->batch_bytes > 0 && i < topic->lane_count; i++)
		topic->lanes[i].bytes = 0;
}

bool
topics_may_send(Topics *topics, Topic *topic, bool careful, TimestampTz now)
{
	Event *event = topic->queue.head;
	const Lane *lane;
	int32 partition;

	if (topic->scouting || (topic->batch_bytes == 0 && event != topic->queue.tail))
		return false;
	partition = producer_partition_for(topic->handle, &event->parcel);
	if (partition >= topic->lane_count)
		widen(topics, topic);
	if (partition < 0 || partition >= topic->lane_count || topic->obstacle)
	{
		event->lane = -1;
		event->alone = true;
		return topic->in_flight == 0;
	}
	lane = &topic->lanes[partition];
	event->lane = partition;
	event->alone = careful || (lane->in_flight == 0 && now - lane->delivered_at > TRUST_US);
	if (lane->in_flight > 0 && (lane->exclusive || careful))
		return false;

	/* A lone event need not wait for the topic's other partitions. */
	if (topic->batch_bytes == 0)
		return lane->in_flight < MOST_IN_FLIGHT;
	return lane->bytes == 0 || lane->bytes + batching_most_bytes(event) <= topic->batch_bytes;
}

void
topics_note_sent(Topic *topic)
{
	Event *event = queue_pop(&topic->queue);
	Lane *lane;

	event->state = EVENT_SENT;
	topic->in_flight++;
	if (event->lane < 0)
	{
		topic->scouting = true;
		return;
	}
	lane = &topic->lanes[event->lane];
	lane->in_flight++;
	lane->exclusive = event->alone;
	lane->bytes += batching_most_bytes(event);
}

void
topics_note_report(Event *event, TimestampTz now)
{
	Topic *topic = event->topic;
	int32 partition = event->parcel.partition;

	topic->in_flight--;
	if (event->lane < 0)
		topic->scouting = false;
	else
		topic->lanes[event->lane].in_flight--;
	if (event->parcel.outcome != OUTCOME_OK)
		return;
	topic->obstacle = OUTCOME_OK;
	topic->partitions_seen = Max(topic->partitions_seen, partition + 1);
	if (partition >= 0 && partition < topic->lane_count)
		topic->lanes[partition].delivered_at = now;
}

/* librdkafka's word may be stale, or date from before an outage, so a broker must confirm it. */
bool
topics_is_beyond_hope(Topic *topic, TimestampTz now)
{
	int64 patience = (int64) settings_relay.missing_topic_timeout_ms * 1000;

	if (topic->obstacle == OUTCOME_DENIED ||
		(topic->obstacle == OUTCOME_NO_TOPIC &&
		 (patience == 0 || now - topic->obstacle_since < patience)))
		return false;
	if (now - topic->counted_at > COUNT_VALID_US)
	{
		topic->counted_partitions = producer_count_partitions(topic->handle);
		topic->counted_at = GetCurrentTimestamp();
	}
	if (topic->obstacle == OUTCOME_NO_TOPIC)
		return topic->counted_partitions == 0;
	return topic->counted_partitions > 0 &&
		   topic->queue.head->parcel.record.partition >= topic->counted_partitions;
}

static bool
is_obstructed(const Event *event)
{
	return event && event->topic && event->topic->obstacle && event->topic->retry_at &&
		   event->state != EVENT_KEPT;
}

const Event *
topics_first_obstructed(const Topics *topics)
{
	const Event *first = NULL;

	for (const Topic *topic = topics->waiting; topic; topic = topic->next_waiting)
		if (is_obstructed(topic->queue.head) &&
			(!first || event_precedes(topic->queue.head, first)))
			first = topic->queue.head;
	return first;
}

char *
topics_trouble(const Topics *topics, const Event *oldest)
{
	/* The oldest event is on no queue while it is being tried again. */
	const Event *event = is_obstructed(oldest) ? oldest : topics_first_obstructed(topics);

	if (event && event->topic->obstacle == OUTCOME_DENIED)
		return psprintf("not authorized to write to topic \"%s\". Grant Describe and Write on it.",
						event->topic->name);
	if (event && event->topic->obstacle == OUTCOME_NO_TOPIC)
		return psprintf("topic \"%s\" does not exist. Create it, or set "
						"pglsn_kafka.missing_topic_timeout to stop waiting for it.",
						event->topic->name);
	return NULL;
}
