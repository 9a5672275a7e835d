/*
 * Each message has one code_*() function that names its fields in order. That function runs in
 * three passes, to measure, to write and to read, so that writer and reader cannot come to differ.
 * The calls of require() check what is read, and have no effect in the other passes.
 */
#include "common/protocol.h"

#define LENGTH_SIZE sizeof(uint32_t)

typedef enum Pass
{
	PASS_MEASURE,
	PASS_WRITE,
	PASS_READ
} Pass;

typedef struct Codec
{
	Pass pass;
	size_t length; /* measured or written so far */
	char *out;
	Unpacker in;
} Codec;

static inline void
put(Codec *codec, const void *data, size_t length)
{
	if (codec->pass == PASS_WRITE)
		memcpy(codec->out + codec->length, data, length);
	codec->length += length;
}

static inline void
require(Codec *codec, bool condition)
{
	codec->in.failed |= !condition;
}

static inline void
code_uint32(Codec *codec, uint32_t *value)
{
	if (codec->pass == PASS_READ)
		*value = unpack_uint32(&codec->in);
	else
		put(codec, &(uint32_t){htonl(*value)}, sizeof(uint32_t));
}

static inline void
code_uint64(Codec *codec, uint64_t *value)
{
	if (codec->pass == PASS_READ)
		*value = unpack_uint64(&codec->in);
	else
		put(codec, (uint32_t[]){htonl((uint32_t) (*value >> 32)), htonl((uint32_t) *value)},
			sizeof(uint64_t));
}

static void
code_up_to(Codec *codec, uint32_t *value, uint32_t most)
{
	code_uint32(codec, value);
	require(codec, *value <= most);
}

static void
code_bool(Codec *codec, bool *value)
{
	uint8_t byte;

	if (codec->pass != PASS_READ)
	{
		put(codec, &(uint8_t){*value}, 1);
		return;
	}
	*value = (byte = unpack_uint8(&codec->in)) != 0;
	require(codec, byte <= 1);
}

static inline void
code_bytes(Codec *codec, Bytes *bytes)
{
	uint32_t length;

	if (codec->pass == PASS_READ)
	{
		*bytes = unpack_bytes(&codec->in);
		return;
	}
	length = bytes->data ? (uint32_t) bytes->length : PACKED_NULL;
	code_uint32(codec, &length);
	if (bytes->data)
		put(codec, bytes->data, bytes->length);
}

/* A string in an array of `size`, of printable ASCII. */
static void
code_ascii(Codec *codec, char *text, size_t size)
{
	Bytes bytes = codec->pass == PASS_READ ? NULL_BYTES : bytes_of(text);

	code_bytes(codec, &bytes);
	if (codec->pass != PASS_READ)
		return;
	require(codec, bytes.data && bytes.length < size);
	memset(text, 0, size);
	for (size_t i = 0; i < bytes.length && !codec->in.failed; i++)
		require(codec, (text[i] = bytes.data[i]) >= ' ' && text[i] <= '~');
}

static inline void
code_pairs(Codec *codec, Bytes *pairs)
{
	code_bytes(codec, pairs);
	require(codec, codec->pass != PASS_READ || unpack_are_headers(*pairs));
}

static inline void
code_topic(Codec *codec, Bytes *topic)
{
	code_bytes(codec, topic);
	require(codec, codec->pass != PASS_READ || topic_is_legal(*topic));
}

static inline void
code_id(Codec *codec, EventId *id)
{
	uint32_t index = codec->pass == PASS_READ ? 0 : id->index;

	code_uint64(codec, &id->commit_lsn);
	code_uint64(codec, &id->row_lsn);
	code_uint32(codec, &id->history);
	code_up_to(codec, &index, UINT16_MAX);
	if (codec->pass == PASS_READ)
		id->index = (uint16_t) index;
}

static inline void
code_record(Codec *codec, RecordPlace *place)
{
	uint32_t size = codec->pass == PASS_READ ? 0 : (uint32_t) place->bytes.length;

	code_uint32(codec, &place->ticket);
	code_bytes(codec, &place->bytes);
	if (place->bytes.data)
		return;
	code_uint32(codec, &place->offset);
	code_uint32(codec, &size);
	if (codec->pass == PASS_READ)
		place->bytes.length = size;
}

static void
code_hello(Codec *codec, Hello *hello)
{
	code_uint32(codec, &hello->protocol);
	code_bytes(codec, &hello->release);
	if (codec->pass != PASS_READ || hello->protocol == PROTOCOL_VERSION)
		code_bytes(codec, &hello->library);
	else
	{
		hello->library = NULL_BYTES;
		unpack_raw(&codec->in, codec->in.left);
	}
}

static void
code_count_or_default(Codec *codec, int32_t *count, int32_t most, bool is_used)
{
	code_uint32(codec, (uint32_t *) count);
	require(codec, !is_used || *count == BROKERS_DEFAULT || (*count >= 1 && *count <= most));
}

static void
code_new_topics(Codec *codec, NewTopics *new_topics)
{
	code_bool(codec, &new_topics->enabled);
	code_count_or_default(codec, &new_topics->partitions, MOST_NEW_PARTITIONS, new_topics->enabled);
	code_count_or_default(codec, &new_topics->replicas, MOST_NEW_REPLICAS, new_topics->enabled);
	code_up_to(codec, &new_topics->most_per_day, MOST_TOPICS_PER_DAY);
	require(codec, !new_topics->enabled || new_topics->most_per_day > 0);
	code_pairs(codec, &new_topics->configs);
}

static void
code_allowance(Codec *codec, Allowance *allowance)
{
	code_uint64(codec, (uint64_t *) &allowance->spent);
	code_uint64(codec, (uint64_t *) &allowance->at);
	require(codec, allowance->spent >= 0 && allowance->at >= 0);
}

static void
code_configure(Codec *codec, Configure *configure)
{
	code_up_to(codec, &configure->mode, MODE_FETCH);
	code_bytes(codec, &configure->brokers);
	code_pairs(codec, &configure->options);
	code_pairs(codec, &configure->environment);
	code_bytes(codec, &configure->transactional_id);
	code_bytes(codec, &configure->position_topic);
	code_bytes(codec, &configure->registry);
	code_bool(codec, &configure->hold_rejected);
	code_bool(codec, &configure->small_transactions);
	code_uint32(codec, &configure->missing_topic_timeout_ms);
	code_uint64(codec, &configure->buffer_bytes);
	code_new_topics(codec, &configure->new_topics);
	code_allowance(codec, &configure->allowance);
	code_pairs(codec, &configure->probed_topics);
}

static void
code_rejection(Codec *codec, Rejection *rejection)
{
	code_uint32(codec, &rejection->ticket);
	code_up_to(codec, &rejection->verdict.cause, CAUSE_TOPIC_SKIPPED);
	require(codec, rejection->verdict.cause != CAUSE_NONE);
	code_uint64(codec, (uint64_t *) &rejection->verdict.limit);
	code_bytes(codec, &rejection->verdict.reason);
}

/* By name, since the numbers of the codes differ between releases that share a protocol. */
static void
code_problem(Codec *codec, ProblemCode *code)
{
	Bytes name = codec->pass == PASS_READ ? NULL_BYTES : bytes_of(problem_name(*code));

	code_bytes(codec, &name);
	if (codec->pass != PASS_READ)
		return;
	*code = PROBLEM_NONE;
	for (int each = PROBLEM_NONE + 1; name.data && each < PROBLEM_COUNT; each++)
		if (bytes_equal(name, bytes_of(problem_name(each))))
			*code = each;
	require(codec, *code != PROBLEM_NONE || !name.data);
}

static void
code_status(Codec *codec, Status *status)
{
	code_bool(codec, &status->answered);
	code_problem(codec, &status->trouble);
	code_bytes(codec, &status->trouble_text);
	code_bytes(codec, &status->last_error);
	code_uint32(codec, &status->commit_age_ms);
	code_allowance(codec, &status->allowance);
	code_pairs(codec, &status->topic_troubles);
}

bool
protocol_is_extent(Extent extent)
{
	Unpacker in = unpacker_of(extent.ends);

	while (in.left > 0)
		if (unpack_uint64(&in) > INT64_MAX)
			return false;
	return !in.failed && extent.removed >= REMOVED_UNKNOWN &&
		   extent.ends.length <= PROTOCOL_MOST_WATCHED_PARTITIONS * sizeof(uint64_t);
}

static void
code_watch(Codec *codec, Watched *watched)
{
	code_topic(codec, &watched->topic);
	code_bytes(codec, &watched->extent.ends);
	code_uint64(codec, (uint64_t *) &watched->extent.removed);
	require(codec, codec->pass != PASS_READ || protocol_is_extent(watched->extent));
}

static void
code_broker(Codec *codec, BrokerMessage *broker)
{
	code_uint32(codec, &broker->index);
	code_up_to(codec, &broker->count, MAX_BROKERS);
	require(codec, broker->index < broker->count);
	code_ascii(codec, broker->stats.address, sizeof(broker->stats.address));
	code_ascii(codec, broker->stats.state, sizeof(broker->stats.state));
	code_uint32(codec, (uint32_t *) &broker->stats.node_id);
	code_uint64(codec, (uint64_t *) &broker->stats.rtt_us);
	code_uint64(codec, &broker->stats.errors);
}

static void
code_to_relay(Codec *codec, Message *message)
{
	switch (message->type)
	{
		case MESSAGE_HELLO:
			code_hello(codec, &message->hello);
			break;
		case MESSAGE_STARTED:
			code_uint64(codec, &message->most_record_bytes);
			break;
		case MESSAGE_DELIVERED:
			code_uint32(codec, &message->delivered.busy_partitions);
			code_bytes(codec, &message->delivered.tickets);
			require(codec, message->delivered.tickets.length % sizeof(uint32_t) == 0);
			break;
		case MESSAGE_REJECTED:
		case MESSAGE_BLOCKED:
			code_rejection(codec, &message->rejection);
			break;
		case MESSAGE_STATUS:
			code_status(codec, &message->status);
			break;
		case MESSAGE_BROKER:
			code_broker(codec, &message->broker);
			break;
		case MESSAGE_POSITION:
			code_bytes(codec, &message->position);
			break;
		case MESSAGE_SEALED:
			code_uint64(codec, &message->commit_lsn);
			break;
		case MESSAGE_PROBED:
			code_uint32(codec, &message->probed.brokers);
			code_bytes(codec, &message->probed.problem);
			code_bytes(codec, &message->probed.hint);
			code_up_to(codec, &message->probed.trial, CREATE_REFUSED);
			code_bytes(codec, &message->probed.trial_words);
			code_bytes(codec, &message->probed.policies);
			break;
		case MESSAGE_SERIAL_ANSWER:
			code_up_to(codec, &message->serial_answer.outcome, SERIAL_NO_TOPIC);
			code_bytes(codec, &message->serial_answer.value);
			code_bytes(codec, &message->serial_answer.problem);
			code_bytes(codec, &message->serial_answer.hint);
			break;
		case MESSAGE_WATCHED:
			code_watch(codec, &message->watched);
			code_up_to(codec, &message->watched.loss, LOSS_REMADE);
			code_bool(codec, &message->watched.has_policy);
			code_up_to(codec, &message->watched.policy, POLICY_BOTH);
			break;
		case MESSAGE_FETCHED:
			code_bytes(codec, &message->fetched.piece);
			code_bool(codec, &message->fetched.has_more);
			code_bool(codec, &message->fetched.is_at_end);
			break;
		case MESSAGE_FAILED:
			code_problem(codec, &message->failed.code);
			require(codec, message->failed.code != PROBLEM_NONE);
			code_bytes(codec, &message->failed.message);
			code_bytes(codec, &message->failed.detail);
			code_bytes(codec, &message->failed.hint);
			break;
		default:
			require(codec, message->type >= MESSAGE_HELLO && message->type <= MESSAGE_FAILED);
	}
}

static void
code_to_sender(Codec *codec, Message *message)
{
	switch (message->type)
	{
		case MESSAGE_CONFIGURE:
			code_configure(codec, &message->configure);
			break;
		case MESSAGE_RECORD:
			code_record(codec, &message->record);
			break;
		case MESSAGE_PROGRESS:
			code_bool(codec, &message->progress.backlog);
			code_bool(codec, &message->progress.commit_ended);
			code_bool(codec, &message->progress.held);
			code_bool(codec, &message->progress.stopping);
			code_bool(codec, &message->progress.storing);
			break;
		case MESSAGE_SKIP:
			code_id(codec, &message->skip);
			break;
		case MESSAGE_SKIP_TOPIC:
		case MESSAGE_UNWATCH:
			code_topic(codec, &message->topic);
			break;
		case MESSAGE_WATCH:
			code_watch(codec, &message->watched);
			break;
		case MESSAGE_SERIAL:
			code_bytes(codec, &message->serial.key);
			code_bytes(codec, &message->serial.value);
			break;
		case MESSAGE_FETCH:
			code_up_to(codec, &message->fetch.kind, FETCH_SCHEMA_ID);
			code_bytes(codec, &message->fetch.name);
			code_bytes(codec, &message->fetch.schema);
			code_uint32(codec, &message->fetch.id);
			break;
		case MESSAGE_SCHEMA:
			code_bytes(codec, &message->schema);
			break;
		case MESSAGE_CLAIM:
		case MESSAGE_WRITE_POSITION:
			code_bytes(codec, &message->position);
			require(codec, message->position.data != NULL);
			break;
		default:
			require(codec, message->type >= MESSAGE_CONFIGURE && message->type <= MESSAGE_SCHEMA);
	}
}

void
protocol_write(ByteQueue *out, const Message *message)
{
	/* Only a pass that reads changes the message. */
	Message *fields = (Message *) message;
	void (*code)(Codec *, Message *) =
		message->type < MESSAGE_CONFIGURE ? code_to_relay : code_to_sender;
	uint8_t type = (uint8_t) message->type;
	Codec codec = {.pass = PASS_MEASURE, .length = 1};
	uint32_t length;

	code(&codec, fields);
	length = (uint32_t) codec.length;
	codec = (Codec){.pass = PASS_WRITE, .out = byte_queue_reserve(out, LENGTH_SIZE + length)};
	if (!codec.out)
		return;
	code_uint32(&codec, &length);
	put(&codec, &type, 1);
	code(&codec, fields);
	out->end += codec.length;
}

Reading
protocol_read(ByteQueue *in, Direction direction, Message *message)
{
	Unpacker whole = unpacker_of(byte_queue_contents(in));
	size_t length = unpack_uint32(&whole);
	Codec codec = {.pass = PASS_READ};

	if (length > (direction == TO_RELAY ? PROTOCOL_MOST_TO_RELAY : PROTOCOL_MOST_TO_SENDER))
		return READ_MALFORMED;
	codec.in = unpacker_of(unpack_raw(&whole, length));
	if (whole.failed)
		return READ_INCOMPLETE;
	message->type = unpack_uint8(&codec.in);
	(direction == TO_RELAY ? code_to_relay : code_to_sender)(&codec, message);
	if (codec.in.failed || codec.in.left > 0)
		return READ_MALFORMED;
	byte_queue_consume(in, LENGTH_SIZE + length);
	return READ_MESSAGE;
}

static inline void
code_fetched(Codec *codec, FetchedRecord *record)
{
	code_uint32(codec, &record->partition);
	code_uint64(codec, &record->offset);
	code_bool(codec, &record->is_recent);
	code_bool(codec, &record->is_at_home);
	code_bytes(codec, &record->id);
	code_bytes(codec, &record->key);
	code_bytes(codec, &record->value);
}

void
protocol_write_fetched(ByteQueue *out, const FetchedRecord *record)
{
	Codec codec = {.pass = PASS_MEASURE};

	code_fetched(&codec, (FetchedRecord *) record);
	codec = (Codec){.pass = PASS_WRITE, .out = byte_queue_reserve(out, codec.length)};
	if (!codec.out)
		return;
	code_fetched(&codec, (FetchedRecord *) record);
	out->end += codec.length;
}

bool
protocol_read_fetched(Unpacker *in, FetchedRecord *record)
{
	Codec codec = {.pass = PASS_READ, .in = *in};

	code_fetched(&codec, record);
	*in = codec.in;
	return !in->failed;
}
