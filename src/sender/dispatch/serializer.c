/*
 * The first half keeps each topic's cache of subjects fresh, and the second serializes records by
 * it. Encoding runs in the sender's loop, so each turn does only a bounded amount.
 */
#include <arpa/inet.h>
#include <stdio.h>

#include "common/backoff.h"
#include "sender/dispatch/metadata.h"
#include "sender/dispatch/replies.h"
#include "sender/dispatch/serializer.h"
#include "sender/registry/avro_check.h"
#include "sender/registry/avro_encode.h"

/*
 * The default of latest.cache.ttl.sec. A cached schema is refreshed in the background at half this
 * age. Beyond the whole age, records wait for the new answer, but only for STALE_WAIT_US.
 */
#define LATEST_LIFE_SECONDS 60
#define STALE_WAIT_US MILLISECONDS(500)

/* However many payloads do not fit, their subject is asked for no more often. */
#define ASK_AGAIN_US MILLISECONDS(100)

/* However many subjects fail, no more than this many are asked for again in a second. */
#define RETRIES_PER_SECOND 50

/*
 * The relay kills a sender that is silent for five seconds. This many steps of encoding take a
 * fraction of a second.
 */
#define MOST_STEPS_PER_TURN 20000000
#define BYTES_PARSED_PER_STEP 4

#define MOST_BACKOFF_MS 5000
#define AFTER_REFUSAL_US SECONDS(2)
#define PATIENCE_US SECONDS(1)
#define HELD_RETRY_US SECONDS(5)

void
serializer_learn(Dispatch *dispatch, Bytes schema)
{
	Serializer *serializer = &dispatch->serializer;

	serializer->schemas = memory_checked(
		realloc(serializer->schemas, sizeof(char *) * (serializer->schema_count + 1)));
	serializer->schemas[serializer->schema_count++] = memory_string(schema);
}

bool
serializer_knows_schemas(const Dispatch *dispatch, const Record *record)
{
	return record->serialization != SERIALIZE_OWN_AVRO ||
		   (record->key_schema - 1 < dispatch->serializer.schema_count &&
			record->value_schema - 1 < dispatch->serializer.schema_count);
}

static char *
name_of(const Topic *topic, const Subject *subject)
{
	return subject->given.data
			   ? memory_string(subject->given)
			   : memory_format("%s-%s", topic->name, subject->is_key ? "key" : "value");
}

static void
ask(Dispatch *dispatch, Topic *topic, Subject *subject, bool is_urgent)
{
	Serializer *serializer = &dispatch->serializer;
	int at = 0;

	if (subject->is_asked || dispatch->now < subject->retry_at)
		return;

	/*
	 * Refreshes and retries may use only half of the requests. The rest are for urgent ones, which
	 * records wait for. An urgent one that finds no room queues up.
	 */
	if (serializer->asking >= MOST_SCHEMA_REQUESTS / (is_urgent ? 1 : 2))
	{
		if (is_urgent && !chain_has(&dispatch->topics.to_ask, &topic->ask_link))
			chain_append(&dispatch->topics.to_ask, &topic->ask_link);
		return;
	}
	while (serializer->requests[at].topic)
		at++;
	serializer->asking++;
	serializer->requests[at].topic = topic;
	serializer->requests[at].subject = subject;
	serializer->requests[at].before_sequence = dispatch->topics.next_sequence;
	serializer->requests[at].request = (SchemaRequest){
		dispatch->config,
		.subject = name_of(topic, subject),
		.own_schema = subject->own_schema ? serializer->schemas[subject->own_schema - 1] : NULL,
		.is_registered = subject->was_known,
		.is_json_schema = subject->is_json_schema,
		.rule = subject->rule,
		.id = subject->id};
	subject->is_asked = true;
	subject->asked_at = dispatch->now;
	registry_start(&serializer->requests[at].request);
}

/*
 * After an outage or a refused login the cached schema stays in use: it is still one of the
 * subject's.
 */
static void
note_answer(const Dispatch *dispatch, Subject *subject, const SchemaRequest *request)
{
	bool is_found = request->result == SCHEMA_FOUND;

	subject->is_asked = false;
	subject->rule = is_found ? RULE_NOWHERE : request->rule;
	subject->failures = is_found ? 0 : subject->failures + 1;
	subject->is_refusal = !is_found && request->result != SCHEMA_UNANSWERED;
	subject->retry_at =
		dispatch->now + (is_found			   ? ASK_AGAIN_US
						 : subject->is_refusal ? AFTER_REFUSAL_US
											   : backoff_us(subject->failures, MOST_BACKOFF_MS));
	if (!is_found)
		subject->retry_at += SECONDS(dispatch->obstructed_topics) / RETRIES_PER_SECOND;
	subject->stale_since = 0;
	free(subject->problem);
	subject->problem =
		is_found ? NULL : memory_format("%s. %s", request->failure.message, request->failure.hint);
	if (!is_found && request->result != SCHEMA_REFUSED)
		return;
	avro_schema_free(subject->avro);
	subject->avro = request->avro;
	subject->id = request->id;
	subject->is_known = is_found;
	subject->was_known |= is_found;
	subject->answered_at = dispatch->now;
}

void
serializer_take_answers(Dispatch *dispatch)
{
	Chain *waiting = &dispatch->topics.to_ask;
	Serializer *serializer = &dispatch->serializer;

	for (int i = 0; serializer->asking > 0 && i < MOST_SCHEMA_REQUESTS; i++)
	{
		Topic *topic = serializer->requests[i].topic;
		SchemaRequest *request = &serializer->requests[i].request;

		if (!topic || !async_call_ends(&request->call))
			continue;
		note_answer(dispatch, serializer->requests[i].subject, request);
		if (request->result == SCHEMA_FOUND)
			serializer->requests[i].subject->before_sequence =
				serializer->requests[i].before_sequence;
		free(request->subject);
		serializer->requests[i].topic = NULL;
		serializer->asking--;
		serializer_advance(dispatch, topic);
	}

	/*
	 * Take topics from both ends, so that a flood of new ones does not hold up one that comes after
	 * it.
	 */
	while (waiting->first && serializer->asking < MOST_SCHEMA_REQUESTS)
	{
		ChainLink *link = waiting->length % 2 ? waiting->first : waiting->last;

		chain_remove(waiting, link);
		serializer_advance(dispatch, CHAIN_MEMBER(Topic, ask_link, link));
	}
}

static bool
is_fresh_enough(Dispatch *dispatch, Topic *topic, Subject *subject)
{
	int64_t age = dispatch->now - subject->answered_at, life = dispatch->config->latest_life_us;

	if (life <= 0)
		life = SECONDS(LATEST_LIFE_SECONDS);
	if (age > life / 2)
		ask(dispatch, topic, subject, false);
	if (age < life || subject->failures > 0)
		return true;
	if (!subject->stale_since)
		subject->stale_since = subject->is_asked ? subject->asked_at : dispatch->now;
	return dispatch->now - subject->stale_since > STALE_WAIT_US;
}

static void
put_schema_prefix(Bytes *bytes, const Subject *subject)
{
	char *prefix = (char *) bytes->data - SCHEMA_PREFIX_BYTES;
	uint32_t id = htonl(subject->id);

	prefix[0] = 0;
	memcpy(prefix + 1, &id, sizeof(id));
	*bytes = (Bytes){prefix, bytes->length + SCHEMA_PREFIX_BYTES};
}

/* Overwrites the JSON where the Avro fits. A dead letter would be made from the relay's copy. */
static void
replace_value(HeldRecord *record, Bytes avro)
{
	char *place = (char *) record->message.value.data;

	if (avro.length > record->message.value.length)
		place = (record->encoded = memory_checked(malloc(SCHEMA_PREFIX_BYTES + avro.length))) +
				SCHEMA_PREFIX_BYTES;
	record->message.value = (Bytes){memcpy(place, avro.data, avro.length), avro.length};
}

/* Returns NULL, or what does not fit. `avro` stays null if the payload is sent as it is. */
static const char *
encode(Serializer *serializer, const HeldRecord *record, const Subject *subject,
	   AvroIgnored *ignored, Bytes *avro)
{
	Bytes value = record->message.value;
	const char *misfit;

	serializer->turn_steps += (int64_t) (value.length / BYTES_PARSED_PER_STEP);
	if (record->unserialized->serialization == SERIALIZE_JSON_SCHEMA)
		return json_tree_read(&serializer->work.tree, value);
	misfit = record->unserialized->serialization == SERIALIZE_AVRO_BINARY
				 ? avro_check(&serializer->work, subject->avro, value)
				 : avro_encode(&serializer->work, subject->avro, value, ignored, avro);
	serializer->turn_steps += avro_work_steps_taken(&serializer->work);
	return misfit;
}

static bool
has_time_to_encode(Dispatch *dispatch)
{
	Serializer *serializer = &dispatch->serializer;

	if (serializer->turn != dispatch->now)
	{
		serializer->turn = dispatch->now;
		serializer->turn_steps = 0;
	}
	return serializer->turn_steps < MOST_STEPS_PER_TURN;
}

static SerializerResult
serialize_by_latest(Dispatch *dispatch, HeldRecord *record, Subject **awaited)
{
	Serializer *serializer = &dispatch->serializer;
	Subject *subject = *awaited = topics_find_subject(
		record->topic, 0, record->unserialized->serialization == SERIALIZE_JSON_SCHEMA, false,
		record->unserialized->subject);
	bool is_asked_since = record->sequence < subject->before_sequence;
	AvroIgnored *ignored = NULL;
	Bytes avro = NULL_BYTES;
	const char *misfit;
	char *name;

	if (!subject->is_known || !is_fresh_enough(dispatch, record->topic, subject) ||
		record->unserialized->tried_before == subject->before_sequence)
		return SERIALIZER_WAITS;
	if (!has_time_to_encode(dispatch))
		return SERIALIZER_LATER;
	if (record->unserialized->serialization == SERIALIZE_AVRO_IGNORE_UNKNOWN)
	{
		if (!subject->ignored)
			subject->ignored = memory_zeroed(1, sizeof(AvroIgnored));
		ignored = subject->ignored;
		ignored->is_schema_fresh = is_asked_since;
	}
	misfit = encode(serializer, record, subject, ignored, &avro);
	if (!is_asked_since && (misfit || (ignored && ignored->met_new)))
	{
		record->unserialized->tried_before = subject->before_sequence;
		return SERIALIZER_WAITS;
	}
	if (!misfit)
	{
		if (avro.data)
			replace_value(record, avro);
		put_schema_prefix(&record->message.value, subject);
		return SERIALIZER_DONE;
	}
	name = name_of(record->topic, subject);
	snprintf(serializer->misfit, sizeof(serializer->misfit), "schema %u of subject \"%.200s\": %s",
			 subject->id, name, misfit);
	free(name);
	return SERIALIZER_MISFIT;
}

/*
 * The id of one of the relay's own schemas never changes. It is refreshed all the same, because its
 * subject can get a rule, which must hold the topic (sender/registry/registry.c).
 */
static bool
is_own_usable(Dispatch *dispatch, Topic *topic, uint32_t schema, bool is_key, Subject **subject)
{
	*subject = topics_find_subject(topic, schema, false, is_key, NULL_BYTES);
	return (*subject)->is_known && is_fresh_enough(dispatch, topic, *subject);
}

static SerializerResult
serialize_by_own(Dispatch *dispatch, HeldRecord *record, Subject **awaited)
{
	ProduceMessage *message = &record->message;
	const Unserialized *unserialized = record->unserialized;
	Subject *key = NULL, *value = NULL;
	bool is_key_usable = true, is_value_usable = true;

	if (message->key.data)
		is_key_usable =
			is_own_usable(dispatch, record->topic, unserialized->key_schema, true, &key);
	if (message->value.data)
		is_value_usable =
			is_own_usable(dispatch, record->topic, unserialized->value_schema, false, &value);
	if (!is_key_usable || !is_value_usable)
	{
		*awaited = is_key_usable ? value : key;
		return SERIALIZER_WAITS;
	}
	if (key)
		put_schema_prefix(&message->key, key);
	if (value)
		put_schema_prefix(&message->value, value);
	return SERIALIZER_DONE;
}

/*
 * A tombstone's null value stays null. With SERIALIZER_WAITS, *awaited is the subject to ask for.
 */
static SerializerResult
serialize(Dispatch *dispatch, HeldRecord *record, Subject **awaited)
{
	SerializerResult result = SERIALIZER_DONE;

	if (record->unserialized->serialization == SERIALIZE_OWN_AVRO)
		result = serialize_by_own(dispatch, record, awaited);
	else if (record->message.value.data)
		result = serialize_by_latest(dispatch, record, awaited);
	if (result == SERIALIZER_DONE)
		record->unserialized = NULL;
	return result;
}

SerializerResult
serializer_try(Dispatch *dispatch, HeldRecord *record)
{
	Subject *awaited;

	return serialize(dispatch, record, &awaited);
}

static void
await(Dispatch *dispatch, Topic *topic, Subject *subject)
{
	const char *trouble =
		subject->problem ? subject->problem : "the schema registry has not answered yet.";

	ask(dispatch, topic, subject, subject->failures == 0);
	if (!topic->unserialized_since)
		topic->unserialized_since = dispatch->now;
	if ((!subject->is_refusal && dispatch->now - topic->unserialized_since < PATIENCE_US) ||
		(topic->schema_trouble && strcmp(topic->schema_trouble, trouble) == 0))
		return;
	free(topic->schema_trouble);
	topic->schema_trouble = memory_string(bytes_of(trouble));
}

/*
 * Returns false if the record is held for a person. Its subject is then asked for again from time
 * to time, since someone may register a version that it fits.
 */
static bool
reject_or_hold(Dispatch *dispatch, HeldRecord *record, Subject *subject)
{
	Topic *topic = record->topic;

	if (replies_reject_or_hold(
			dispatch, record,
			(Verdict){CAUSE_MISFIT, LIMIT_UNKNOWN, bytes_of(dispatch->serializer.misfit)}))
		return true;
	free(topic->schema_trouble);
	topic->schema_trouble = NULL;
	topic->unserialized_since = 0;
	topic->misfit_sequence = record->sequence;
	topic->misfit_retry_at = dispatch->now + HELD_RETRY_US;
	ask(dispatch, topic, subject, false);
	return false;
}

void
serializer_advance(Dispatch *dispatch, Topic *topic)
{
	HeldRecord *record;

	while ((record = RECORD_OF(topic->unserialized.first)) &&
		   (record->sequence != topic->misfit_sequence || dispatch->now >= topic->misfit_retry_at))
	{
		Subject *subject = NULL;
		SerializerResult result =
			record->unserialized ? serialize(dispatch, record, &subject) : SERIALIZER_DONE;

		if (result == SERIALIZER_WAITS)
			await(dispatch, topic, subject);
		if (result == SERIALIZER_WAITS || result == SERIALIZER_LATER)
			return;
		if (result == SERIALIZER_MISFIT && !reject_or_hold(dispatch, record, subject))
			return;
		if (result == SERIALIZER_DONE)
		{
			topics_pass_serialized(&dispatch->topics, record);
			metadata_note_record(dispatch, record, true);
		}
	}
}
