/*
 * There are two clients. One reads the committed records. The other asks where the partitions end,
 * and counts records in open transactions too. The first would be told an end before any open
 * transaction, and Kafka ends a transaction in its partitions only after it has told the relay of
 * the commit.
 *
 * WHERE THE READING STOPS
 *
 * Compaction can remove a key's record before it is read, in favour of one that is written during
 * the reading. To stop at the ends that the topic had at first would then miss the key altogether.
 * So the reading goes in rounds, each to the ends at its own beginning. It stops when a round finds
 * nothing new, or takes over half as long as the one before, which is when it has caught up.
 *
 * All of this but fetch_start() runs on the call's thread.
 */
#include <arpa/inet.h>

#include "sender/kafka/client.h"
#include "sender/kafka/fetch.h"
#include "sender/memory.h"
#include "sender/registry/registry.h"

#define ANSWER_BYTES (192 * 1024)
#define ANSWER_US SECONDS(1)
#define ATTEMPT_MS 3000
#define RETRY_MS 100
#define POLL_MS 3
#define BROKER_PATIENCE_US SECONDS(20)

/* A producer that has crashed leaves its transaction open for a minute, by default. */
#define RECORD_PATIENCE_US SECONDS(75)

typedef struct TopicReader
{
	Fetch *fetch;
	char *name;
	Client *asker;
	rd_kafka_topic_t *asked_topic;
	Client *client;
	rd_kafka_topic_t *topic;
	rd_kafka_queue_t *queue;

	int32_t first_count; /* of partitions at FETCH_ENDS; 0 if there was no topic */
	int64_t *first_ends;

	int32_t count;
	int64_t *ends;		/* of this round */
	int64_t *positions; /* the next offset of each partition */
	int32_t unfinished; /* partitions whose position is before their end */
	Instant round_began_at;
	int64_t last_round_us;
	bool has_moved; /* an unfinished partition has, for the present answer */
	Instant progress_at;
} TopicReader;

static bool
fail(const TopicReader *reader, rd_kafka_resp_err_t error)
{
	if (error == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
		return FAILURE_SET(&reader->fetch->failure, TOPIC_READ_DENIED, NULL, reader->name);
	return FAILURE_SET(&reader->fetch->failure, TOPIC_UNREADABLE, NULL, reader->name,
					   rd_kafka_err2str(error));
}

/* A restart of the only broker does not end a long reading. */
static bool
brokers_are_up(const TopicReader *reader, Client *client)
{
	client_poll(client, 0);
	return !client_is_down(client, clock_now() - BROKER_PATIENCE_US) ||
		   FAILURE_SET(&reader->fetch->failure, NO_BROKER, client_hint(client),
					   client_problem(client));
}

static bool
open_client(TopicReader *reader, const char *isolation, Client **client, rd_kafka_topic_t **topic)
{
	/* clang-format off */
	const char *const fixed[] = {
		"isolation.level", isolation,
		"enable.partition.eof", "true",
		"auto.offset.reset", "earliest",
		"auto.commit.enable", "false",
		"allow.auto.create.topics", "false",
		"fetch.wait.max.ms", "5",
		"fetch.error.backoff.ms", "50",
		"max.partition.fetch.bytes", "524288",
		"queued.min.messages", "30000",
		"queued.max.messages.kbytes", "16384",
		"receive.message.max.bytes", "2147483647",
		"statistics.interval.ms", "0",
		NULL};
	/* clang-format on */
	Failure *failure = &reader->fetch->failure;

	if (!(*client = client_open(RD_KAFKA_CONSUMER, reader->fetch->config, NULL, fixed, failure)))
		return false;
	if (client_await_brokers(*client, BROKER_PATIENCE_US) < 0)
		return FAILURE_SET(failure, NO_BROKER, client_hint(*client), client_problem(*client));
	return (*topic = client_topic(*client, reader->name, failure)) != NULL;
}

/* A topic that does not exist has none. */
static rd_kafka_resp_err_t
count_partitions(Client *client, rd_kafka_topic_t *topic, int32_t *count)
{
	const struct rd_kafka_metadata *metadata;
	rd_kafka_resp_err_t error =
		rd_kafka_metadata(client->handle, false, topic, &metadata, ATTEMPT_MS);

	*count = 0;
	if (error)
		return error;
	if (!(error = metadata->topic_cnt == 1 ? metadata->topics->err : RD_KAFKA_RESP_ERR__BAD_MSG))
		*count = metadata->topics->partition_cnt;
	rd_kafka_metadata_destroy(metadata);
	return error == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ? RD_KAFKA_RESP_ERR_NO_ERROR : error;
}

/* One request to each leader. `ends` may be NULL. */
static rd_kafka_resp_err_t
ask_for_ends(const TopicReader *reader, Client *client, int32_t count, int64_t *ends)
{
	rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(count);
	rd_kafka_resp_err_t error;

	for (int32_t i = 0; i < count; i++)
		rd_kafka_topic_partition_list_add(list, reader->name, i)->offset = RD_KAFKA_OFFSET_END;
	error = rd_kafka_offsets_for_times(client->handle, list, ATTEMPT_MS);
	for (const rd_kafka_topic_partition_t *each = list->elems;
		 ends && !error && each < list->elems + count; each++)
		if (!(error = each->err) && (ends[each->partition] = each->offset) < 0)
			error = RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
	rd_kafka_topic_partition_list_destroy(list);
	return error;
}

/* Returns them, for the caller to free; or NULL on a failure. */
static int64_t *
find_ends(TopicReader *reader, int32_t *count)
{
	Instant deadline = clock_now() + BROKER_PATIENCE_US;

	/* A connection that was closed while idle is no sign that the brokers are down. */
	client_poll(reader->asker, 0);
	client_note_contact(reader->asker);
	for (;; client_poll(reader->asker, RETRY_MS))
	{
		rd_kafka_resp_err_t error = count_partitions(reader->asker, reader->asked_topic, count);
		int64_t *ends = memory_zeroed((size_t) *count, sizeof(int64_t));

		if (!error && (*count == 0 || !(error = ask_for_ends(reader, reader->asker, *count, ends))))
			return ends;
		free(ends);
		if (error != RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED && clock_now() < deadline)
			continue;
		if (client_is_down(reader->asker, clock_now()))
			FAILURE_SET(&reader->fetch->failure, NO_BROKER, client_hint(reader->asker),
						client_problem(reader->asker));
		fail(reader, error);
		return NULL;
	}
}

/* Only a fetch shows whether Read is granted, and the caller should know before it reads its table.
 */
static void
try_reading(TopicReader *reader)
{
	rd_kafka_message_t *message;

	if (rd_kafka_consume_start(reader->asked_topic, 0, reader->first_ends[0]) != 0)
		return;
	if ((message = rd_kafka_consume(reader->asked_topic, 0, ATTEMPT_MS)))
	{
		if (message->err == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
			fail(reader, message->err);
		rd_kafka_message_destroy(message);
	}
	rd_kafka_consume_stop(reader->asked_topic, 0);
}

static void
note_ends(Fetch *fetch)
{
	TopicReader *reader = fetch->reader = memory_zeroed(1, sizeof(TopicReader));

	*reader = (TopicReader){.fetch = fetch, .name = memory_string(bytes_of(fetch->name))};
	if (open_client(reader, "read_uncommitted", &reader->asker, &reader->asked_topic) &&
		(reader->first_ends = find_ends(reader, &reader->first_count)) && reader->first_count > 0)
		try_reading(reader);
}

/* Starts to read the partitions from reader->count up to `count`. */
static bool
add_partitions(TopicReader *reader, int32_t count)
{
	int32_t unused;

	if (!reader->client && !open_client(reader, "read_committed", &reader->client, &reader->topic))
		return false;
	if (!reader->queue)
		reader->queue = rd_kafka_queue_new(reader->client->handle);

	/* This tells the client the leaders, which it would otherwise look for a moment later. */
	count_partitions(reader->client, reader->topic, &unused);
	reader->positions =
		memory_checked(realloc(reader->positions, sizeof(int64_t) * (size_t) count));
	for (; reader->count < count; reader->count++)
	{
		reader->positions[reader->count] = 0;
		if (rd_kafka_consume_start_queue(reader->topic, reader->count, RD_KAFKA_OFFSET_BEGINNING,
										 reader->queue) != 0)
			return fail(reader, rd_kafka_last_error());
	}
	return true;
}

static bool
have_gone_back(const int64_t *before, int32_t count_before, const int64_t *ends, int32_t count)
{
	for (int32_t i = 0; i < count_before; i++)
		if (i == count || ends[i] < before[i])
			return true;
	return false;
}

/* False if the reading is over, or has failed. */
static bool
begin_round(TopicReader *reader)
{
	bool is_first = !reader->round_began_at;
	int64_t round_us = is_first ? INT64_MAX : clock_now() - reader->round_began_at;
	int32_t count;
	int64_t *ends;

	if (!is_first && round_us > reader->last_round_us / 2)
		return false;
	reader->last_round_us = round_us;
	reader->progress_at = reader->round_began_at = clock_now();
	if (!(ends = find_ends(reader, &count)))
		return false;
	if (have_gone_back(reader->first_ends, reader->first_count, ends, count) ||
		have_gone_back(reader->ends, reader->count, ends, count))
		FAILURE_SET(&reader->fetch->failure, TOPIC_UNREADABLE, "Call the function again.",
					reader->name, "it was deleted, or lost records, during the call");
	free(reader->ends);
	reader->ends = ends;
	if (failure_is_set(&reader->fetch->failure) ||
		(count > reader->count && !add_partitions(reader, count)))
		return false;
	for (int32_t i = 0; i < count; i++)
		reader->unfinished += reader->positions[i] < ends[i];
	return reader->unfinished > 0;
}

/* The first round may go to the ends that were noted, while the caller still reads its table. */
static bool
begin_old_round(TopicReader *reader)
{
	if (reader->ends || reader->first_count == 0)
		return false;
	reader->ends = memory_zeroed((size_t) reader->first_count, sizeof(int64_t));
	for (int32_t i = 0; i < reader->first_count; i++)
		reader->unfinished += (reader->ends[i] = reader->first_ends[i]) > 0;
	reader->progress_at = clock_now();
	return add_partitions(reader, reader->first_count) && reader->unfinished > 0;
}

static void
move_to(TopicReader *reader, int32_t partition, int64_t position)
{
	int64_t end = reader->ends[partition];

	if (position <= reader->positions[partition])
		return;
	if (reader->positions[partition] < end)
	{
		reader->unfinished -= position >= end;
		reader->has_moved = true;
	}
	reader->positions[partition] = position;
}

static void
add_record(TopicReader *reader, const rd_kafka_message_t *message)
{
	int32_t partition = message->partition;
	FetchedRecord record = {
		.partition = (uint32_t) partition,
		.offset = (uint64_t) message->offset,
		.is_recent =
			partition >= reader->first_count || message->offset >= reader->first_ends[partition],
		.is_at_home = message->key &&
					  rd_kafka_msg_partitioner_murmur2(NULL, message->key, message->key_len,
													   reader->count, NULL, NULL) == partition,
		.key = {message->key, message->key_len},
		.value = {message->payload, message->len}};
	rd_kafka_headers_t *headers;

	if (!rd_kafka_message_headers(message, &headers))
		rd_kafka_header_get_last(headers, HEADER_ID, (const void **) &record.id.data,
								 &record.id.length);
	protocol_write_fetched(&reader->fetch->answer, &record);
}

/* A partition that is at its end says so. Its last offsets can hold a transaction's marks alone. */
static void
take(TopicReader *reader, const rd_kafka_message_t *message)
{
	if (message->err && message->err != RD_KAFKA_RESP_ERR__PARTITION_EOF)
	{
		fail(reader, message->err);
		return;
	}
	if (!message->err)
		add_record(reader, message);
	move_to(reader, message->partition, message->offset + !message->err);
}

/*
 * Once its queue has been full, librdkafka fetches again only a second later, or when its brokers'
 * threads have something else to do. So they are given a request.
 */
static void
wake_brokers(TopicReader *reader)
{
	ask_for_ends(reader, reader->client, reader->count, NULL);
}

static void
read_records(TopicReader *reader)
{
	Fetch *fetch = reader->fetch;
	Instant deadline = clock_now() + ANSWER_US;

	while (byte_queue_length(&fetch->answer) < ANSWER_BYTES && !failure_is_set(&fetch->failure))
	{
		rd_kafka_message_t *message;

		if ((fetch->is_at_end =
				 reader->unfinished == 0 &&
				 !(fetch->kind == FETCH_OLD_RECORDS ? begin_old_round : begin_round)(reader)))
			return;
		if ((message = rd_kafka_consume_queue(reader->queue, POLL_MS)))
		{
			bool was_record = !message->err;

			take(reader, message);
			rd_kafka_message_destroy(message);
			if (was_record)
				continue;
		}
		else
			wake_brokers(reader);
		if (clock_now() > deadline)
			break;
	}
	if (reader->has_moved)
	{
		client_poll(reader->client, 0);
		client_note_contact(reader->client);
		reader->progress_at = clock_now();
	}
	reader->has_moved = false;
	if (brokers_are_up(reader, reader->client) &&
		clock_now() - reader->progress_at > RECORD_PATIENCE_US)
		FAILURE_SET(&fetch->failure, TOPIC_UNREADABLE, NULL, reader->name,
					"a broker does not answer, or a producer keeps a transaction open on it");
}

static void
answer_with(Fetch *fetch, Bytes bytes)
{
	memcpy(memory_checked(byte_queue_reserve(&fetch->answer, bytes.length + 1)), bytes.data,
		   bytes.length);
	fetch->answer.end += bytes.length;
}

static void
ask(void *argument)
{
	Fetch *fetch = argument;
	uint32_t id;
	char *text;

	if (fetch->kind == FETCH_SCHEMA)
	{
		if ((text = registry_fetch_schema(fetch->config, fetch->name, fetch->id, &fetch->failure)))
			answer_with(fetch, bytes_of(text));
		free(text);
	}
	else if (fetch->kind == FETCH_SCHEMA_ID)
	{
		if (registry_find_id(fetch->config, fetch->name, fetch->schema, &id, &fetch->failure))
			answer_with(fetch, (Bytes){(const char *) &(uint32_t){htonl(id)}, sizeof(id)});
	}
	else if (fetch->kind == FETCH_ENDS)
		note_ends(fetch);
	else
		read_records(fetch->reader);
	if (fetch->answer.out_of_memory)
		memory_exhausted();
}

void
fetch_start(const Config *config, Fetch *fetch)
{
	fetch->config = config;
	async_call_start(&fetch->call, ask, fetch);
}
