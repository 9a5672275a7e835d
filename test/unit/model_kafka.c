#include <search.h>
#include <stdio.h>

#include "model_kafka.h"
#include "sender/dispatch/watch.h"
#include "sender/memory.h"

#define POSITION_TOPIC MODEL_TOPICS
#define MOST_QUEUED 4096
#define MOST_PRODUCERS 64

typedef struct Queued
{
	ProduceMessage *message;
	int topic;
	bool persisted; /* though the answer was lost */
	int64_t offset;
} Queued;

struct Producer
{
	ProducerKind kind;
	bool open;
	bool fatal;
	bool wedged; /* it retries for ever */
	Queued queue[MOST_QUEUED];
	int queued;
	ProduceMessage *reports[MOST_QUEUED];
	int reported;
	int polled;
	bool known[MODEL_TOPICS + 1][MODEL_MOST_PARTITIONS];

	bool stepping;
	Step step;
	StepResult result;
	bool begun;
	bool spoilt;
	bool denied;
	bool was_denied;
	bool has_aborted;
};

ModelKafka model;

static struct
{
	uint64_t random;
	Producer *producers[MOST_PRODUCERS];
	int producer_count;
	Lookup *lookups[2]; /* being answered, by their is_look */
	bool looked_up[2];
	bool look_is_behind; /* the client for looks has a broker that has fallen behind */
	ModelEntry staged[MODEL_LOG_SIZE];
	int staged_length;
	char staged_position[sizeof(model.position)];
} inside;

void
model_reset(uint64_t seed)
{
	assert(inside.producer_count == 0);
	memset(&model, 0, offsetof(ModelKafka, log));
	model.log_length = model.producers_opened = model.refusals = model.looks = 0;
	model.position[0] = '\0';
	inside.random = seed;
	srandom((unsigned) seed);
	for (int i = 0; i < MODEL_TOPICS; i++)
		model.topics[i] = (ModelTopic){
			.partitions = 1 + i % MODEL_PARTITIONS, .batch_bytes = 1000000, .before_ms = INT64_MAX};
}

uint64_t
model_random(uint64_t bound)
{
	inside.random = inside.random * UINT64_C(6364136223846793005) + 1442695040888963407;
	return (inside.random >> 24) % bound;
}

bool
model_goes_wrong(void)
{
	return model.fault_odds > 0 && model_random((uint64_t) model.fault_odds) == 0;
}

static int
topic_number(const char *name)
{
	return name[0] >= '0' && name[0] < '0' + MODEL_TOPICS && !name[1] ? name[0] - '0'
																	  : POSITION_TOPIC;
}

ModelTopic *
model_topic(const char *name)
{
	return topic_number(name) < MODEL_TOPICS ? &model.topics[topic_number(name)] : NULL;
}

size_t
model_record_bytes(size_t key, size_t value)
{
	return 7 + key + value + 2 + strlen(HEADER_ID) + EVENT_ID_LENGTH;
}

void
model_delete_topic(int number)
{
	ModelTopic *topic = &model.topics[number];

	topic->missing = true;
	memset(topic->starts, 0, sizeof(topic->starts));
	memset(topic->ends, 0, sizeof(topic->ends));
}

/* The broker */

static void
report(Producer *producer, int at, Outcome outcome)
{
	ProduceMessage *message = producer->queue[at].message;

	message->outcome = model.withdraws > 0 ? OUTCOME_WITHDRAWN : outcome;
	model.withdraws -= model.withdraws > 0;
	message->reason = "the model says so";
	message->offset = model_goes_wrong() ? OFFSET_UNKNOWN : producer->queue[at].offset;

	/* After an abort, a broker can take a record for a repeat of an earlier one. */
	if (producer->has_aborted && model_random(2) == 0)
		message->offset = 0;
	assert(producer->reported < MOST_QUEUED);
	producer->reports[producer->reported++] = message;
	memmove(&producer->queue[at], &producer->queue[at + 1],
			sizeof(Queued) * (size_t) (--producer->queued - at));
}

static void
persist(Producer *producer, Queued *queued)
{
	const ProduceMessage *message = queued->message;
	ModelEntry entry = {queued->topic, message->partition,
						(int) (message->id.row_lsn / MODEL_LSN_STEP)};

	producer->known[queued->topic][message->partition] = true;
	if (queued->persisted)
		return;
	queued->persisted = true;
	if (model.swallows > 0 && queued->topic != POSITION_TOPIC)
	{
		model.swallows--;
		queued->offset = OFFSET_UNKNOWN;
		return;
	}
	if (queued->topic != POSITION_TOPIC)
		queued->offset = model.topics[queued->topic].ends[message->partition]++;
	assert(model.log_length + inside.staged_length < MODEL_LOG_SIZE);
	if (queued->topic == POSITION_TOPIC && message->value.data)
		snprintf(inside.staged_position, sizeof(model.position), "%.*s",
				 (int) message->value.length, message->value.data);
	else if (queued->topic != POSITION_TOPIC && producer->kind == PRODUCER_TRANSACTIONAL)
		inside.staged[inside.staged_length++] = entry;
	else if (queued->topic != POSITION_TOPIC)
		model.log[model.log_length++] = entry;
}

static void
purge(Producer *producer)
{
	while (producer->queued > 0)
		report(producer, (int) model_random((uint64_t) producer->queued), OUTCOME_WITHDRAWN);
}

static Outcome
judge_batch(const Producer *producer, const int *batch, int count)
{
	const ModelTopic *topic = &model.topics[producer->queue[*batch].topic];
	size_t bytes = MODEL_BATCH_OVERHEAD;
	Outcome outcome = OUTCOME_OK;

	if (producer->queue[*batch].topic == POSITION_TOPIC)
		return OUTCOME_OK;
	if (topic->hidden || topic->read_only)
		return OUTCOME_DENIED;
	if (topic->missing)
		return OUTCOME_NO_TOPIC;
	for (int i = 0; i < count; i++)
	{
		const ProduceMessage *message = producer->queue[batch[i]].message;

		bytes += model_record_bytes(message->key.length, message->value.length);
		if (topic->needs_key && !message->key.data)
			outcome = MAX(outcome, OUTCOME_REJECTED);
		if (model.wall_ms - message->timestamp_ms > topic->before_ms)
			outcome = OUTCOME_BAD_TIMESTAMP;
	}
	return bytes > topic->batch_bytes ? OUTCOME_TOO_LARGE : outcome;
}

/* The places in the queue of one partition's records, and how many there are. */
static int
find_partition(const Producer *producer, int *places)
{
	const Queued *some = &producer->queue[model_random((uint64_t) producer->queued)];
	int count = 0;

	if (some->topic != POSITION_TOPIC &&
		model.topics[some->topic].leaderless[some->message->partition])
		return 0;
	for (int i = 0; i < producer->queued; i++)
		if (producer->queue[i].topic == some->topic &&
			producer->queue[i].message->partition == some->message->partition)
			places[count++] = i;
	return count;
}

static void
refuse(Producer *producer, const int *batch, int count, Outcome outcome)
{
	model.refusals++;
	producer->denied = outcome == OUTCOME_DENIED && producer->kind == PRODUCER_TRANSACTIONAL;

	/* A transaction is denied when it names its partitions, and the records are only purged. */
	while (count-- > 0 && !producer->denied)
		report(producer, batch[count], outcome);
	producer->fatal |= producer->kind == PRODUCER_GAPLESS;
	producer->spoilt = producer->kind == PRODUCER_TRANSACTIONAL;
	if (producer->kind != PRODUCER_PLAIN)
		purge(producer);
}

static void
serve_request(Producer *producer)
{
	static int places[MOST_QUEUED];
	int waiting = find_partition(producer, places);
	int count = waiting > 0 && model_random(3) == 0 ? 1 + (int) model_random(waiting) : waiting;
	const Queued *first = &producer->queue[places[0]];
	int *batch = places;
	Outcome outcome;

	if (waiting == 0)
		return;

	/* Without a sequence to check, a broker takes a batch that overtakes one to be retried. */
	if (waiting > 1 && (producer->kind == PRODUCER_PLAIN ||
						!producer->known[first->topic][first->message->partition]))
		batch++, count = 1;
	outcome = model_goes_wrong() && model_random(4) == 0 ? OUTCOME_FAILED
														 : judge_batch(producer, batch, count);
	for (int i = 0; i < count && outcome == OUTCOME_OK; i++)
		persist(producer, &producer->queue[batch[i]]);
	if (outcome == OUTCOME_OK && model_goes_wrong())
	{
		if (producer->kind != PRODUCER_PLAIN)
			return;
		outcome = OUTCOME_FAILED;
	}
	if (outcome != OUTCOME_OK)
		refuse(producer, batch, count, outcome);
	else
	{
		for (int i = 0; i < count; i++)
			report(producer, batch[i] - i, OUTCOME_OK);
	}
}

static void
end_transaction(bool commit)
{
	for (int i = 0; commit && i < inside.staged_length; i++)
		model.log[model.log_length++] = inside.staged[i];
	if (commit && inside.staged_position[0])
		strcpy(model.position, inside.staged_position);
	inside.staged_length = 0;
	inside.staged_position[0] = '\0';
}

static void
finish_step(Producer *producer)
{
	bool unknown = model_goes_wrong() && model_random(4) == 0;

	assert(producer->step != STEP_COMMIT || !producer->has_aborted);
	producer->result = unknown											   ? STEP_TIMED_OUT
					   : producer->step == STEP_COMMIT && producer->spoilt ? STEP_FAILED
																		   : STEP_DONE;
	if (producer->denied && inside.staged_length == 0)
		producer->result = STEP_FAILED;
	if (!unknown || model_random(2) == 0)
		end_transaction(producer->step == STEP_COMMIT && !producer->spoilt);
	if (producer->step == STEP_ABORT)
		memset(producer->known, 0, sizeof(producer->known));
	producer->has_aborted |= producer->step == STEP_ABORT;
	producer->was_denied = producer->denied;
	producer->stepping = producer->spoilt = producer->denied = false;
	producer->begun = producer->result == STEP_DONE;
}

/* A broker that has fallen behind knows of fewer records, fewer partitions, or not of the topic. */
static void
answer_look(LookupTopic *found, const ModelTopic *topic)
{
	found->offsets = memory_zeroed(MODEL_MOST_PARTITIONS, sizeof(PartitionOffsets));
	for (int i = 0; i < topic->partitions; i++)
		found->offsets[i] = topic->leaderless[i] || model_goes_wrong()
								? (PartitionOffsets){OFFSET_UNKNOWN, OFFSET_UNKNOWN}
								: (PartitionOffsets){topic->starts[i], topic->ends[i]};
	if (!inside.look_is_behind)
		return;
	if (found->offsets[0].end > found->offsets[0].start + 1)
		found->offsets[0].end--;
	found->partition_count = (int32_t) model_random((uint64_t) topic->partitions + 1);
	if (found->partition_count == 0)
		found->finding = FOUND_MISSING;
}

static void
answer_lookup(Lookup *lookup)
{
	lookup->answered = !model.down && lookup->count > 0 && !model_goes_wrong();
	for (int i = 0; lookup->answered && i < lookup->count; i++)
	{
		LookupTopic *found = &lookup->topics[i];
		int number = topic_number(found->name);
		const ModelTopic *topic = &model.topics[number % MODEL_TOPICS];
		bool missing = number == POSITION_TOPIC ? !model_has_created(found->name) : topic->missing;

		found->finding = model_goes_wrong() || topic->being_made ? FOUND_NOTHING_SURE
						 : missing								 ? FOUND_MISSING
						 : topic->hidden						 ? FOUND_DENIED
																 : FOUND_TOPIC;
		if (found->finding != FOUND_TOPIC)
			continue;
		found->partition_count = topic->partitions;
		found->has_leader = memory_zeroed(MODEL_MOST_PARTITIONS, sizeof(bool));
		for (int partition = 0; partition < topic->partitions; partition++)
			found->has_leader[partition] = !topic->leaderless[partition];
		if (found->wants_limits && !topic->limits_hidden)
			found->limits = (TopicLimits){(int64_t) topic->batch_bytes, topic->before_ms, INT64_MAX,
										  topic->needs_key};
		if ((found->is_described = found->wants_limits) && !topic->limits_hidden)
			found->policy = topic->needs_key ? POLICY_COMPACT : POLICY_DELETE;
		if (lookup->is_look)
			answer_look(found, topic);
	}
	inside.looked_up[lookup->is_look] = true;
}

void
model_step(void)
{
	for (size_t i = 0; i < COUNT_OF(inside.lookups); i++)
		if (inside.lookups[i] && !inside.looked_up[i] && model_random(2) == 0)
			answer_lookup(inside.lookups[i]);
	for (int i = 0; i < inside.producer_count && !model.down; i++)
	{
		Producer *producer = inside.producers[i];

		producer->open |= model_random(2) == 0;
		if (producer->kind == PRODUCER_GAPLESS && producer->queued > 0 && model_goes_wrong() &&
			model_random(8) == 0)
			*(model_random(2) ? &producer->fatal : &producer->wedged) = true;
		for (uint64_t requests = model_random(4);
			 requests > 0 && producer->queued > 0 && !producer->fatal && !producer->wedged;
			 requests--)
			serve_request(producer);
		if (producer->stepping && producer->queued == 0 && producer->reported == 0)
			finish_step(producer);
	}
}

/* sender/kafka/producer.h */

const char *
producer_library_version(void)
{
	return "model";
}

void
producer_set_environment(const Config *config)
{
}

bool
producer_read_config(Config *config, Failure *failure)
{
	config->most_record_bytes = 5000;
	config->batch_bytes = 4000;
	config->refresh_us = SECONDS(3);
	config->transaction_timeout_us = SECONDS(60);
	config->most_topics = 2 + model_random(MODEL_TOPICS);
	return true;
}

Producer *
producer_open(const Config *config, ProducerKind kind)
{
	Producer *producer = memory_zeroed(1, sizeof(Producer));

	assert(inside.producer_count < MOST_PRODUCERS);
	producer->kind = kind == PRODUCER_WATCHED ? PRODUCER_GAPLESS : kind;
	model.producers_opened++;
	return inside.producers[inside.producer_count++] = producer;
}

bool
producer_is_open(Producer *producer, Failure *failure)
{
	return producer->open;
}

void
producer_close(Producer *producer)
{
	int at = 0;

	assert(producer->open && producer->queued + producer->reported == 0 && !producer->stepping);
	while (inside.producers[at] != producer)
		at++;
	inside.producers[at] = inside.producers[--inside.producer_count];
	free(producer);
}

ProduceMessage *
producer_poll(Producer *producer)
{
	ProduceMessage *message;

	if (producer->reported == 0 || model_random(20) == 0)
		return NULL;
	message = producer->reports[producer->polled++];
	if (producer->polled == producer->reported)
		producer->polled = producer->reported = 0;
	return message;
}

ProducerTopic *
producer_topic(Producer *producer, const char *name, Failure *failure)
{
	return (ProducerTopic *) &producer->known[topic_number(name)];
}

int32_t
producer_partition_for_key(Bytes key, int32_t count)
{
	return key.length > 0 ? (unsigned char) key.data[0] % count : 0;
}

bool
producer_send(Producer *producer, ProducerTopic *topic, ProduceMessage *message)
{
	int number = (int) ((bool(*)[MODEL_MOST_PARTITIONS]) topic - producer->known);

	assert(producer->open && !producer->stepping && number >= 0 && number <= MODEL_TOPICS);
	assert(producer->kind != PRODUCER_TRANSACTIONAL || producer->begun);
	message->reason = "the model says so";
	if (producer->fatal || producer->spoilt)
		message->outcome = OUTCOME_WITHDRAWN;
	else if (model_record_bytes(message->key.length, message->value.length) > 5000)
		message->outcome = OUTCOME_OVER_LIMIT;
	else if (producer->queued + producer->reported >= MOST_QUEUED / 2 ||
			 (producer->queued > 0 && model_goes_wrong()))
		message->outcome = OUTCOME_QUEUE_FULL;
	else
	{
		producer->queue[producer->queued++] = (Queued){message, number, false, 0};
		return true;
	}
	return false;
}

void
producer_tidy(Producer *producer)
{
}

void
producer_shed_memory(Producer *producer)
{
}

void
producer_hurry(Producer *producer)
{
}

void
producer_withdraw(Producer *producer, bool unanswered)
{
	if (!model.clings)
		purge(producer);
}

bool
producer_was_answered(Producer *producer)
{
	return producer->open;
}

const char *
producer_fatal_error(Producer *producer)
{
	return producer->fatal ? "the model says so" : NULL;
}

bool
producer_is_fenced(Producer *producer)
{
	return false;
}

const char *
producer_outage_hint(Producer *producer, Instant now)
{
	return model.down ? "Start the model." : NULL;
}

const char *
producer_last_error(Producer *producer)
{
	return "no answer";
}

const BrokerStats *
producer_broker_stats(Producer *producer, int *count)
{
	return NULL;
}

void
producer_start_step(Producer *producer, Step step, int64_t timeout_us)
{
	assert(producer->open && !producer->stepping && producer->begun == (step != STEP_INIT));
	producer->step = step;
	producer->stepping = true;
}

StepResult
producer_step_result(Producer *producer)
{
	return producer->stepping ? STEP_RUNNING : producer->result;
}

const char *
producer_step_error(const Producer *producer)
{
	return "the model says so";
}

bool
producer_was_denied(const Producer *producer)
{
	return producer->was_denied;
}

/*
 * sender/async_call.h, with no threads. Each time that the sender asks, the call's function is
 * given a chance to end it, which it does by setting `returned`.
 */

void
async_call_start(AsyncCall *call, void (*run)(void *), void *argument)
{
	assert(!call->started);
	*call = (AsyncCall){run, argument, .started = true};
}

bool
async_call_ends(AsyncCall *call)
{
	if (!call->started)
		return false;
	call->run(call->argument);
	call->started = !call->returned;
	return call->returned;
}

/* sender/kafka/lookup.h, sender/kafka/position_topic.h and sender/kafka/probe.h */

static void
end_lookup(void *argument)
{
	Lookup *lookup = argument;

	/* A look takes long enough for records to be delivered meanwhile. */
	if (!inside.looked_up[lookup->is_look] || model_random(lookup->is_look ? 8 : 1) > 0 ||
		model_random(3) == 0)
		return;
	inside.lookups[lookup->is_look] = NULL;
	lookup->call.returned = true;
}

void
lookup_start(const Config *config, Lookup *lookup)
{
	assert(!inside.lookups[lookup->is_look]);
	inside.lookups[lookup->is_look] = lookup;
	inside.looked_up[lookup->is_look] = false;
	if (lookup->is_look)
	{
		model.looks++;
		inside.look_is_behind = !lookup->wants_new_client && model.fault_odds > 0 &&
								(inside.look_is_behind || model_random(3) == 0);
	}
	async_call_start(&lookup->call, end_lookup, lookup);
}

static void
end_read(void *argument)
{
	PositionRead *read = argument;

	if (!model.down && model.position[0])
		read->value = memory_string(bytes_of(model.position));
	read->call.returned = !model.down;
}

void
position_topic_start_read(const Config *config, PositionRead *read)
{
	async_call_start(&read->call, end_read, read);
}

static void
end_serial(void *argument)
{
	SerialCall *serial = argument;

	serial->outcome = model.down ? SERIAL_NO_BROKER : SERIAL_DONE;
	serial->call.returned = true;
}

void
position_topic_start_serial(const Config *config, SerialCall *serial)
{
	async_call_start(&serial->call, end_serial, serial);
}

static void
end_probe(void *probe)
{
	((Probe *) probe)->call.returned = true;
}

void
probe_start(const Config *config, Probe *probe)
{
	probe->brokers = 1;
	async_call_start(&probe->call, end_probe, probe);
}

static void
end_fetch(void *fetch)
{
	((Fetch *) fetch)->is_at_end = true;
	((Fetch *) fetch)->call.returned = true;
}

void
fetch_start(const Config *config, Fetch *fetch)
{
	async_call_start(&fetch->call, end_fetch, fetch);
}

static void
free_records(Chain *records)
{
	for (ChainLink *link = records->first, *next; link; link = next)
	{
		next = link->next;
		free(RECORD_OF(link));
	}
}

void
model_free_subjects(Topic *topic)
{
	for (Subject *subject; (subject = topic->subjects); free(subject))
	{
		topic->subjects = subject->next;
		avro_schema_free(subject->avro);
		free((char *) subject->given.data);
		free(subject->ignored);
		free(subject->problem);
	}
}

static void
free_topic(void *name)
{
	Topic *topic = (Topic *) ((char *) name - offsetof(Topic, name));

	free_records(&topic->unplaced);
	free_records(&topic->unserialized);
	model_free_subjects(topic);
	free(topic->schema_trouble);
	for (int32_t i = 0; i < topic->partition_count; i++)
	{
		if (topic->partitions[i])
			free_records(&topic->partitions[i]->records);
		free(topic->partitions[i]);
	}
	free(topic->partitions);
	free(topic->creation.words);
	free(topic);
}

static void
free_serializer(Serializer *serializer)
{
	for (int i = 0; i < MOST_SCHEMA_REQUESTS; i++)
		if (serializer->requests[i].topic)
			free(serializer->requests[i].request.subject);
	while (serializer->schema_count > 0)
		free(serializer->schemas[--serializer->schema_count]);
	free(serializer->schemas);
	avro_work_free(&serializer->work);
}

static void
free_properties(Property *properties)
{
	for (Property *each = properties; each && each->name; each++)
	{
		free(each->name);
		free(each->value);
	}
	free(properties);
}

static void
free_config(Config *config)
{
	free(config->brokers);
	free(config->registry);
	free(config->transactional_id);
	free(config->position_topic);
	free_properties(config->options);
	free_properties(config->environment);
	free_properties(config->new_configs);
	free_properties(config->probed_topics);
}

Message
model_record_message(const RecordMessage *message)
{
	static uint64_t room[2048];
	size_t size = stored_record_size(&message->record);

	assert(size <= sizeof(room));
	stored_record_write((StoredRecord *) room, &message->record, message->id,
						message->commit_time_ms);
	return (Message){MESSAGE_RECORD, .record = {message->ticket, 0, {(char *) room, size}}};
}

void
model_kill(Session *session)
{
	model_step();
	while (inside.producer_count > 0)
		free(inside.producers[--inside.producer_count]);
	for (Lookup **lookup = inside.lookups; lookup < inside.lookups + 2; *lookup++ = NULL)
		for (int i = 0; *lookup && i < (*lookup)->count; i++)
		{
			free((*lookup)->topics[i].has_leader);
			free((*lookup)->topics[i].offsets);
		}
	for (const Chain *watched = &session->dispatch.watch.topics; watched->first;)
		watch_remove(&session->dispatch,
					 bytes_of(CHAIN_MEMBER(WatchedTopic, link, watched->first)->name));
	model.controller.busy = false;
	end_transaction(false);
	for (ChainLink *link = session->dispatch.pool.members.first, *next; link; link = next)
	{
		next = link->next;
		free(CHAIN_MEMBER(PoolMember, link, link));
	}
	free_records(&session->kafka_txn.waiting);
	topics_shed_memory(&session->dispatch.topics);
	tdestroy(session->dispatch.topics.tree, free_topic);
	free_serializer(&session->dispatch.serializer);
	free(session->handshake.text);
	free(session->serial.key);
	free(session->serial.value);
	byte_queue_free(&session->dispatch.replies.out);
	free_config(&session->config);
	free(session);
}
