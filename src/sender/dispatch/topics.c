/*
 * Bookkeeping only: the lists and counts of sender/dispatch/topics.h, and the choice of a record's
 * partition. A record's bytes stay in the relay's store. If they came through the socket, or the
 * serializer must change them, they are copied behind the HeldRecord.
 */
#include <search.h>

#include "sender/dispatch/topics.h"
#include "sender/memory.h"

/* This many idle topics are never forgotten, to spare their next record a lookup. */
#define KEPT_IDLE_TOPICS 100

/*
 * After so many partitions in a row have jumped the queue of runnable ones, the others wait no
 * longer. Otherwise a topic with a backlog in as many partitions as there are turns would keep them
 * all, and a quiet topic's record would hold the position back until that backlog ended.
 */
#define MOST_JUMPS 32

#define MOST_SUBJECTS 64 /* of one topic */

static int
compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

Topic *
topics_find(Topics *topics, Bytes name)
{
	const Topic *last = topics->last_found;
	char key[TOPIC_MAX_LENGTH + 1];
	char **found;

	if (last && strncmp(last->name, name.data, name.length) == 0 && !last->name[name.length])
		return topics->last_found;
	assert(name.length < sizeof(key));
	memcpy(key, name.data, name.length);
	key[name.length] = '\0';
	if (!(found = tfind(key, &topics->tree, compare_names)))
		return NULL;
	return topics->last_found = (Topic *) (*found - offsetof(Topic, name));
}

static Topic *
make_topic(Topics *topics, Bytes name)
{
	Topic *topic = memory_zeroed(1, sizeof(Topic) + name.length + 1);

	memcpy(topic->name, name.data, name.length);
	topic->limits = NO_TOPIC_LIMITS;
	memory_checked(tsearch(topic->name, &topics->tree, compare_names));
	chain_append(&topics->idle, &topic->link);
	return topic;
}

static HeldRecord *
hold_a_copy(const Record *record)
{
	size_t prefix = record->serialization ? SCHEMA_PREFIX_BYTES : 0;
	HeldRecord *held = memory_checked(malloc(
		sizeof(HeldRecord) + record->key.length + record->value.length + record->headers.length +
		(prefix ? sizeof(Unserialized) + record->subject.length + 2 * prefix : 0)));
	char *room = (char *) (held + 1);

	*held = (HeldRecord){.has_copy = true};
	if (prefix)
	{
		held->unserialized = (Unserialized *) room;
		room += sizeof(Unserialized);
		*held->unserialized =
			(Unserialized){record->serialization, record->key_schema, record->value_schema,
						   bytes_copy_to(record->subject, &room), 0};
	}
	room += prefix;
	held->message.key = bytes_copy_to(record->key, &room);
	room += prefix;
	held->message.value = bytes_copy_to(record->value, &room);
	held->message.headers = bytes_copy_to(record->headers, &room);
	return held;
}

static HeldRecord *
hold_in_place(Topics *topics, const Record *record)
{
	HeldRecord *held = topics->spare;

	if (held)
		record_prefetch(topics->spare = RECORD_OF(held->link.next));
	else
		held = memory_checked(malloc(sizeof(HeldRecord)));
	*held = (HeldRecord){
		.message = {.key = record->key, .value = record->value, .headers = record->headers}};
	return held;
}

HeldRecord *
topics_hold(Topics *topics, const RecordMessage *message)
{
	const Record *record = &message->record;
	Topic *topic = topics_find(topics, record->topic);
	HeldRecord *held = message->is_shared && !record->serialization ? hold_in_place(topics, record)
																	: hold_a_copy(record);

	if (!topic)
		topic = make_topic(topics, record->topic);
	topic->holds_state = record->is_state;
	if (topic->held++ == 0)
	{
		chain_remove(&topics->idle, &topic->link);
		chain_append(&topics->busy, &topic->link);
	}
	held->message.id = message->id;
	held->message.timestamp_ms = record->timestamp_ms;
	held->topic = topic;
	held->sequence = topics->next_sequence++;
	held->ticket = message->ticket;
	held->wanted_partition = record->partition;
	held->commit_time_ms = message->commit_time_ms;
	held->own_timestamp = record->timestamp_ms != RECORD_COMMIT_TIME;
	return held;
}

/*
 * A keyless record's partition must be the same on every attempt, or after a fault it could land
 * behind a later one. Its place in the WAL decides, 64 kB at a time so that batches stay large.
 */
static int32_t
choose_partition(const HeldRecord *record, int32_t count)
{
	if (record->wanted_partition != RECORD_ANY_PARTITION)
		return record->wanted_partition;
	if (count == 1)
		return 0;
	if (record->message.key.data)
		return producer_partition_for_key(record->message.key, count);
	return (int32_t) ((record->message.id.row_lsn >> 16) % (uint64_t) count);
}

static bool
can_place(const HeldRecord *record)
{
	return record->topic->state == TOPIC_READY &&
		   record->wanted_partition < record->topic->partition_count;
}

static void
place(Topics *topics, HeldRecord *record)
{
	Topic *topic = record->topic;
	int32_t number = choose_partition(record, topic->partition_count);
	Partition *partition = topic->partitions[number];

	if (!partition)
	{
		partition = topic->partitions[number] = memory_zeroed(1, sizeof(Partition));
		partition->topic = topic;
		partition->number = number;
		partition->window = WINDOW_UNLIMITED;
	}
	record->partition = partition;
	record->message.partition = number;
	topics->busy_partitions += partition->records.length == 0;
	chain_append(&partition->records, &record->link);
	if (!partition->unsent)
		partition->unsent = record;
	topics_wake(topics, partition);
}

static void
admit_serialized(Topics *topics, HeldRecord *record)
{
	topics->admitted++;
	if (can_place(record))
		place(topics, record);
	else
	{
		chain_append(&record->topic->unplaced, &record->link);
		topics->unplaced++;
	}
}

void
topics_admit(Topics *topics, HeldRecord *record)
{
	if (!(record->is_queued_unserialized =
			  record->unserialized || record->topic->unserialized.first))
	{
		admit_serialized(topics, record);
		return;
	}
	chain_append(&record->topic->unserialized, &record->link);
	topics->admitted++;
	topics->unplaced++;
}

void
topics_pass_serialized(Topics *topics, HeldRecord *record)
{
	assert(!record->unserialized && record->topic->unserialized.first == &record->link);
	topics_dismiss(topics, record);
	admit_serialized(topics, record);
}

static void
dismiss_unserialized(HeldRecord *record)
{
	Topic *topic = record->topic;

	if (topic->unserialized.first == &record->link)
	{
		free(topic->schema_trouble);
		topic->schema_trouble = NULL;
		topic->unserialized_since = 0;
	}
	chain_remove(&topic->unserialized, &record->link);
	record->is_queued_unserialized = false;
}

void
topics_dismiss(Topics *topics, HeldRecord *record)
{
	Partition *partition = record->partition;

	assert(!record->in_flight);
	topics->admitted--;
	topics->unplaced -= !partition;
	topics->busy_partitions -= partition && partition->records.length == 1;
	if (partition && partition->unsent == record)
		partition->unsent = RECORD_OF(record->link.next);
	if (partition && partition->setback.first == record)
		partition->setback.first = NULL;
	if (record->is_queued_unserialized)
		dismiss_unserialized(record);
	else
		chain_remove(partition ? &partition->records : &record->topic->unplaced, &record->link);
}

void
topics_release(Topics *topics, HeldRecord *record, Instant now)
{
	Topic *topic = record->topic;

	assert(topic->held > topic->in_flight && !record->in_flight);
	if (record->has_copy)
	{
		free(record->encoded);
		free(record);
	}
	else
	{
		record->topic = NULL;
		record->link.next = topics->spare ? &topics->spare->link : NULL;
		topics->spare = record;
	}
	if (--topic->held > 0)
		return;
	topic->idle_since = now;
	chain_remove(&topics->busy, &topic->link);
	chain_append(&topics->idle, &topic->link);
}

void
topics_shed_memory(Topics *topics)
{
	for (HeldRecord *record; (record = topics->spare); free(record))
		topics->spare = RECORD_OF(record->link.next);
}

void
topics_visit(Topic *topic, void (*visit)(void *, HeldRecord *), void *argument)
{
	for (int32_t i = -2; i < topic->partition_count; i++)
	{
		ChainLink *link = i < -1				 ? topic->unserialized.first
						  : i < 0				 ? topic->unplaced.first
						  : topic->partitions[i] ? topic->partitions[i]->records.first
												 : NULL;

		for (ChainLink *next; link; link = next)
		{
			next = link->next;
			visit(argument, RECORD_OF(link));
		}
	}
}

static void
collect(void *next, HeldRecord *record)
{
	if (!record->is_queued_unserialized)
		*(*(HeldRecord ***) next)++ = record;
}

static int
compare_sequences(const void *a, const void *b)
{
	return (*(HeldRecord *const *) a)->sequence < (*(HeldRecord *const *) b)->sequence ? -1 : 1;
}

static void
drop_partitions(Topics *topics, Topic *topic)
{
	for (int32_t i = 0; i < topic->partition_count; i++)
	{
		Partition *partition = topic->partitions[i];

		assert(!partition || partition->records.length == 0);
		if (partition && chain_has(&topics->runnable, &partition->runnable_link))
			chain_remove(&topics->runnable, &partition->runnable_link);
		free(partition);
	}
	free(topic->partitions);
	topic->partitions = NULL;
	topic->partition_count = 0;
}

void
topics_unplace(Topics *topics, Topic *topic)
{
	HeldRecord **records, **end;

	assert(topic->state != TOPIC_READY && topic->in_flight == 0);
	if (topic->partition_count == 0)
		return;
	records = end = memory_zeroed(topic->held, sizeof(HeldRecord *));
	topics_visit(topic, collect, &end);
	qsort(records, (size_t) (end - records), sizeof(HeldRecord *), compare_sequences);
	for (HeldRecord **record = records; record < end; record++)
	{
		topics_dismiss(topics, *record);
		(*record)->partition = NULL;
		admit_serialized(topics, *record);
	}
	free(records);
	drop_partitions(topics, topic);
}

void
topics_set_partitions(Topics *topics, Topic *topic, int32_t count)
{
	ChainLink *next;

	assert(count >= topic->partition_count);
	topic->state = TOPIC_READY;
	topic->partitions = memory_checked(realloc(topic->partitions, sizeof(Partition *) * count));
	while (topic->partition_count < count)
		topic->partitions[topic->partition_count++] = NULL;
	for (ChainLink *link = topic->unplaced.first; link; link = next)
	{
		next = link->next;
		if (!can_place(RECORD_OF(link)))
			continue;
		chain_remove(&topic->unplaced, link);
		topics->unplaced--;
		place(topics, RECORD_OF(link));
	}
}

void
topics_wake(Topics *topics, Partition *partition)
{
	if (!partition->unsent || chain_has(&topics->runnable, &partition->runnable_link))
		return;
	if (partition->is_behind && topics->jumps < MOST_JUMPS)
	{
		topics->jumps++;
		chain_prepend(&topics->runnable, &partition->runnable_link);
	}
	else
		chain_append(&topics->runnable, &partition->runnable_link);
}

Partition *
topics_take_runnable(Topics *topics)
{
	Partition *partition = CHAIN_MEMBER(Partition, runnable_link, topics->runnable.first);

	chain_remove(&topics->runnable, &partition->runnable_link);
	if (!partition->is_behind)
		topics->jumps = 0;
	return partition;
}

void
topics_end_turn(Topics *topics, Partition *partition)
{
	if (chain_has(&topics->in_turn, &partition->turn_link))
		chain_remove(&topics->in_turn, &partition->turn_link);
}

void
topics_want_lookup(Topics *topics, Topic *topic)
{
	if (!topic->being_asked && !chain_has(&topics->to_look_up, &topic->lookup_link))
		chain_append(&topics->to_look_up, &topic->lookup_link);
}

void
topics_want_limits(Topics *topics, Topic *topic)
{
	topic->awaits_limits = true;
	topics_want_lookup(topics, topic);
}

HeldRecord *
topics_first_record(const Topic *topic)
{
	HeldRecord *first = RECORD_OF(topic->unplaced.first);

	for (int32_t i = 0; i < topic->partition_count; i++)
	{
		HeldRecord *head =
			topic->partitions[i] ? RECORD_OF(topic->partitions[i]->records.first) : NULL;

		if (head && (!first || head->sequence < first->sequence))
			first = head;
	}
	return first ? first : RECORD_OF(topic->unserialized.first);
}

static void
drop_subject(Subject **place)
{
	Subject *subject = *place;

	*place = subject->next;
	avro_schema_free(subject->avro);
	free((char *) subject->given.data);
	free(subject->ignored);
	free(subject->problem);
	free(subject);
}

Subject *
topics_find_subject(Topic *topic, uint32_t own_schema, bool is_json_schema, bool is_key,
					Bytes given)
{
	Subject **place = &topic->subjects, *found;

	for (int count = 1; (found = *place); count++)
		if (found->own_schema == own_schema && found->is_json_schema == is_json_schema &&
			found->is_key == is_key && bytes_equal(found->given, given))
			break;
		else if (count >= MOST_SUBJECTS && !found->is_asked)
			drop_subject(place);
		else
			place = &found->next;
	if (found)
		*place = found->next;
	else
	{
		found = memory_zeroed(1, sizeof(Subject));
		*found = (Subject){.own_schema = own_schema,
						   .is_json_schema = is_json_schema,
						   .is_key = is_key,
						   .given = given.data ? bytes_of(memory_string(given)) : NULL_BYTES};
	}
	found->next = topic->subjects;
	return topic->subjects = found;
}

static bool
awaits_registry(const Topic *topic)
{
	for (const Subject *subject = topic->subjects; subject; subject = subject->next)
		if (subject->is_asked)
			return true;
	return false;
}

void
topics_tend_idle(Topics *topics, Pool *pool, const Config *config, Instant now)
{
	Topic *topic;

	while (
		topics->idle.length > KEPT_IDLE_TOPICS &&
		!(topic = TOPIC_OF(topics->idle.first))->being_asked && !awaits_registry(topic) &&
		(now - topic->idle_since > config->refresh_us || topics->idle.length > config->most_topics))
	{
		chain_remove(&topics->idle, &topic->link);
		if (chain_has(&topics->to_look_up, &topic->lookup_link))
			chain_remove(&topics->to_look_up, &topic->lookup_link);
		if (chain_has(&topics->to_ask, &topic->ask_link))
			chain_remove(&topics->to_ask, &topic->ask_link);
		tdelete(topic->name, &topics->tree, compare_names);
		pool_forget_handles(pool, topic->handles);
		drop_partitions(topics, topic);
		while (topic->subjects)
			drop_subject(&topic->subjects);
		free(topic->creation.words);
		free(topic);
		topics->last_found = NULL;
	}
	if (now - topics->refreshed_at < config->refresh_us)
		return;

	/*
	 * Refresh the idle topics too. Otherwise the next record for one would be placed by an old
	 * number of partitions, or would find its missing_topic_timeout used up already.
	 */
	topics->refreshed_at = now;
	for (topic = TOPIC_OF(topics->idle.first); topic; topic = TOPIC_OF(topic->link.next))
		if (topic->state == TOPIC_READY)
			topics_want_lookup(topics, topic);
		else if (now - topic->idle_since > config->refresh_us)
			topic->state = TOPIC_UNKNOWN;
}
