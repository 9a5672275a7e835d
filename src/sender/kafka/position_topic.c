/*
 * Kafka cannot be asked for a key's value, so a read scans the partition: first its last thousand
 * records, and only if the key is not among those, all of it. All of this but the two functions
 * that start a call runs on that call's thread.
 */
#include <stdio.h>

#include "sender/kafka/client.h"
#include "sender/kafka/position_topic.h"
#include "sender/memory.h"

#define SLICE_MS 50
#define PATIENCE_US SECONDS(10)
#define RECENT_RECORDS 1000
#define MOST_LOOKUPS 40
#define RETRY_MS 100

typedef struct Reader
{
	const Config *config;
	PositionRead *read;
	const char *key;
	bool is_for_serial; /* so it waits for nobody's open transaction */
	bool may_not_create;
	int64_t end; /* of the topic, when a scan last came to it */
	Client *client;
	rd_kafka_queue_t *results;
	rd_kafka_topic_t *topic;
	Instant progress_at;
} Reader;

/* The clients for the serial, which are kept from one call to the next. */
typedef struct SerialClients
{
	SerialCall *serial;
	Reader reader;
	Client *producer;
	rd_kafka_topic_t *topic; /* the producer's */
} SerialClients;

static bool
has_failed(const Reader *reader)
{
	return failure_is_set(&reader->read->failure);
}

static bool
fail(const Reader *reader, const char *action, rd_kafka_resp_err_t error)
{
	const Config *config = reader->config;
	char hint[sizeof(reader->read->failure.hint)];

	snprintf(hint, sizeof(hint),
			 "Create it with one partition and cleanup.policy=compact, or grant Create on "
			 "it. " POSITION_TOPIC_ACL_HINT,
			 config->position_topic, config->transactional_id);
	reader->read->refused |= error == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
	return FAILURE_SET(&reader->read->failure, POSITION_TOPIC_FAILED, hint, action,
					   config->position_topic, rd_kafka_err2str(error));
}

static bool
keep_waiting(const Reader *reader)
{
	Failure *failure = &reader->read->failure;

	client_poll(reader->client, 0);
	if (client_is_down(reader->client, clock_now()))
		FAILURE_SET(failure, NO_BROKER, client_hint(reader->client),
					client_problem(reader->client));
	if (!has_failed(reader) && clock_now() - reader->progress_at > PATIENCE_US)
	{
		FAILURE_SET(failure, POSITION_TOPIC_SLOW,
					"A crashed relay's transaction ends at its transaction.timeout.ms. With a "
					"pglsn_kafka.position_topic of its own, this relay need not wait for that.",
					reader->config->position_topic);
		failure->detail = "A broker is not answering, or another producer has a transaction open.";
	}
	return !has_failed(reader);
}

/* NULL on a failure. */
static rd_kafka_event_t *
await_result(Reader *reader)
{
	rd_kafka_event_t *event;

	reader->progress_at = clock_now();
	while (!(event = rd_kafka_queue_poll(reader->results, SLICE_MS)) && keep_waiting(reader))
		continue;
	return event;
}

static rd_kafka_resp_err_t
try_to_create(Reader *reader, const char *segment_bytes)
{
	char problem[256];
	rd_kafka_NewTopic_t *topic =
		rd_kafka_NewTopic_new(reader->config->position_topic, 1, -1, problem, sizeof(problem));
	rd_kafka_event_t *event;
	rd_kafka_resp_err_t error;
	size_t count;

	if (!topic)
		return RD_KAFKA_RESP_ERR__INVALID_ARG;
	rd_kafka_NewTopic_set_config(topic, "cleanup.policy", "compact");
	if (segment_bytes)
		rd_kafka_NewTopic_set_config(topic, "segment.bytes", segment_bytes);
	rd_kafka_CreateTopics(reader->client->handle, &topic, 1, NULL, reader->results);
	rd_kafka_NewTopic_destroy(topic);
	if (!(event = await_result(reader)))
		return RD_KAFKA_RESP_ERR__TIMED_OUT;
	if (!(error = rd_kafka_event_error(event)))
		error = rd_kafka_topic_result_error(*rd_kafka_CreateTopics_result_topics(
			rd_kafka_event_CreateTopics_result(event), &count));
	rd_kafka_event_destroy(event);
	return error;
}

/*
 * The last segment is never compacted and each start may read all of it, so smaller is better. But
 * managed clusters have a least size, or do not let the size be chosen.
 */
static bool
create_topic(Reader *reader)
{
	static const char *const sizes[] = {"16777216", "67108864", NULL};
	rd_kafka_resp_err_t error = RD_KAFKA_RESP_ERR_POLICY_VIOLATION;

	for (size_t i = 0; i < COUNT_OF(sizes) && (error == RD_KAFKA_RESP_ERR_POLICY_VIOLATION ||
											   error == RD_KAFKA_RESP_ERR_INVALID_CONFIG);
		 i++)
		error = try_to_create(reader, sizes[i]);
	reader->may_not_create = error == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
	if (!error || error == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS || reader->may_not_create)
		return true;

	/* librdkafka's own errors, such as a lost connection, are negative. */
	reader->read->refused = error > 0 && error != RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT &&
							error != RD_KAFKA_RESP_ERR_NOT_CONTROLLER;
	return fail(reader, "create", error);
}

static bool
has_config(const rd_kafka_ConfigResource_t *topic, const char *name, const char *value)
{
	return bytes_equal(bytes_of(client_config_value(topic, name)), bytes_of(value));
}

/*
 * Fails if the topic's records can expire, since a lost position would repeat events. Returns
 * whether the topic could be described. Without the right to that, it is taken on trust.
 */
static bool
inspect_topic(Reader *reader)
{
	const char *name = reader->config->position_topic;
	rd_kafka_ConfigResource_t *request = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, name);
	const rd_kafka_ConfigResource_t *topic = NULL;
	rd_kafka_event_t *event;
	bool described;
	size_t count;

	rd_kafka_DescribeConfigs(reader->client->handle, &request, 1, NULL, reader->results);
	rd_kafka_ConfigResource_destroy(request);
	if ((event = await_result(reader)) && !rd_kafka_event_error(event))
		topic = *rd_kafka_DescribeConfigs_result_resources(
			rd_kafka_event_DescribeConfigs_result(event), &count);
	described = topic && !rd_kafka_ConfigResource_error(topic);
	if (described && !reader->is_for_serial && !has_config(topic, "cleanup.policy", "compact") &&
		!(has_config(topic, "retention.ms", "-1") && has_config(topic, "retention.bytes", "-1")))
		FAILURE_SET(&reader->read->failure, POSITION_TOPIC_EXPIRES,
					"Set cleanup.policy=compact on it, or name another topic in "
					"pglsn_kafka.position_topic.",
					name);
	rd_kafka_event_destroy(event);
	return described;
}

/* A new topic takes a moment to reach every broker. */
static bool
await_topic(Reader *reader)
{
	for (int tries = 0; keep_waiting(reader); tries++)
	{
		const struct rd_kafka_metadata *metadata;
		rd_kafka_resp_err_t error =
			rd_kafka_metadata(reader->client->handle, false, reader->topic, &metadata, 1000);

		if (!error)
		{
			error = metadata->topic_cnt == 1 ? metadata->topics->err : RD_KAFKA_RESP_ERR__TIMED_OUT;
			rd_kafka_metadata_destroy(metadata);
		}
		if (!error)
			return true;
		reader->read->refused =
			reader->may_not_create && error == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
		if (tries == MOST_LOOKUPS || error == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
			(reader->read->refused && reader->is_for_serial))
			return fail(reader, "find", error);
		client_poll(reader->client, SLICE_MS);
	}
	return false;
}

static bool
open_topic(Reader *reader)
{
	/* clang-format off */
	const char *const fixed[] = {
		"isolation.level", reader->is_for_serial ? "read_uncommitted" : "read_committed",
		"enable.partition.eof", "true",
		"auto.offset.reset", "earliest",
		"auto.commit.enable", "false",
		"allow.auto.create.topics", "false",
		"fetch.wait.max.ms", "10",
		"fetch.error.backoff.ms", "50",
		"queued.max.messages.kbytes", "1024",
		NULL};
	/* clang-format on */
	const Config *config = reader->config;
	Failure *failure = &reader->read->failure;

	reader->client = client_open(RD_KAFKA_CONSUMER, config, NULL, fixed, failure);
	if (!reader->client)
		return false;
	reader->results = rd_kafka_queue_new(reader->client->handle);
	reader->may_not_create = false;
	if (!inspect_topic(reader) && !has_failed(reader))
		create_topic(reader);
	return !has_failed(reader) &&
		   (reader->topic = client_topic(reader->client, config->position_topic, failure)) &&
		   await_topic(reader);
}

/* Returns whether the read has come far enough. */
static bool
take(Reader *reader, const rd_kafka_message_t *message)
{
	PositionRead *read = reader->read;

	if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF)
		return (reader->end = message->offset) > read->through;
	if (message->err)
		return fail(reader, "read", message->err);
	reader->progress_at = clock_now();
	if (bytes_equal((Bytes){message->key, message->key_len}, bytes_of(reader->key)))
	{
		free(read->value);
		read->value =
			message->payload ? memory_string((Bytes){message->payload, message->len}) : NULL;
	}
	return read->through >= 0 && message->offset >= read->through;
}

static bool
scan(Reader *reader, int64_t start)
{
	bool done = false;

	if (rd_kafka_consume_start(reader->topic, 0, start) != 0)
		return fail(reader, "read", rd_kafka_last_error());
	for (reader->progress_at = clock_now(); !done && keep_waiting(reader);)
	{
		rd_kafka_message_t *message = rd_kafka_consume(reader->topic, 0, SLICE_MS);

		if (message)
		{
			done = take(reader, message);
			rd_kafka_message_destroy(message);
		}
	}
	if (rd_kafka_consume_stop(reader->topic, 0) != 0)
		fail(reader, "read", rd_kafka_last_error());
	return !has_failed(reader);
}

static void
close_reader(Reader *reader)
{
	rd_kafka_queue_destroy(reader->results);
	client_discard(&reader->client);
}

static bool
find_last(Reader *reader)
{
	return scan(reader, RD_KAFKA_OFFSET_TAIL(RECENT_RECORDS)) &&
		   (reader->read->value || scan(reader, RD_KAFKA_OFFSET_BEGINNING));
}

/* After a failure the client is left open, since the sender's work is over. */
static void
read_position(void *argument)
{
	Reader *reader = argument;

	/* A second look may come hours after the first, when that client's login has lapsed. */
	if (reader->client && reader->read->through < 0)
		close_reader(reader);
	if ((reader->client || open_topic(reader)) && find_last(reader) && reader->read->through >= 0)
		close_reader(reader);
}

void
position_topic_start_read(const Config *config, PositionRead *read)
{
	static Reader reader;

	reader.config = config;
	reader.key = config->transactional_id;
	reader.read = read;
	async_call_start(&read->call, read_position, &reader);
}

/* Returns whether Kafka has refused, so that another try is of no use. */
static bool
read_serial(SerialClients *clients, Failure *failure)
{
	Reader *reader = &clients->reader;
	PositionRead read = {.through = -1};

	reader->read = &read;
	if (reader->client)
	{
		/* A connection that was closed while idle is no sign that the brokers are down. */
		client_poll(reader->client, 0);
		client_note_contact(reader->client);
		scan(reader, reader->end);
	}
	else if (open_topic(reader))
		find_last(reader);
	if (has_failed(reader) && reader->client)
		close_reader(reader);
	reader->read = NULL;

	*failure = read.failure;
	if (failure_is_set(failure))
		free(read.value);
	else
		clients->serial->value = read.value;
	return read.refused;
}

/* Waits for the delivery report, which message.timeout.ms makes sure of. */
static rd_kafka_resp_err_t
produce_serial(const SerialClients *clients)
{
	const SerialCall *serial = clients->serial;
	rd_kafka_event_t *report;
	rd_kafka_resp_err_t error;

	if (rd_kafka_produce(clients->topic, 0, RD_KAFKA_MSG_F_COPY, serial->value,
						 strlen(serial->value), serial->key, strlen(serial->key), NULL) != 0)
		return rd_kafka_last_error();
	while (!(report = client_poll(clients->producer, RETRY_MS)))
		continue;
	error = rd_kafka_event_message_next(report)->err;
	rd_kafka_event_destroy(report);
	return error;
}

/* Returns whether Kafka has refused, so that another try is of no use. */
static bool
write_serial(SerialClients *clients, Failure *failure)
{
	const char *name = clients->reader.config->position_topic;
	rd_kafka_resp_err_t error;

	if (!clients->topic && !(clients->topic = client_topic(clients->producer, name, failure)))
		return true;
	if (!(error = produce_serial(clients)))
		return false;
	FAILURE_SET(failure, POSITION_TOPIC_FAILED, NULL, "write to", name, rd_kafka_err2str(error));

	/* A producer remembers for long that a topic was missing or forbidden, so take a new one. */
	client_discard(&clients->producer);
	clients->topic = NULL;
	return error == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
}

static bool
brokers_answer(SerialClients *clients, Failure *failure)
{
	/* clang-format off */
	static const char *const fixed[] = {
		"acks", "all",
		"enable.idempotence", "false",
		"linger.ms", "0",
		"message.timeout.ms", "5000",
		"retry.backoff.ms", "50",
		"topic.metadata.refresh.fast.interval.ms", "50",
		"allow.auto.create.topics", "false",
		NULL};
	/* clang-format on */

	if (!clients->producer &&
		!(clients->producer =
			  client_open(RD_KAFKA_PRODUCER, clients->reader.config, NULL, fixed, failure)))
		return false;
	return client_await_brokers(clients->producer, PATIENCE_US) >= 0 ||
		   FAILURE_SET(failure, NO_BROKER, client_hint(clients->producer),
					   client_problem(clients->producer));
}

/*
 * Reads or writes the serial. The relay goes on without a serial if the topic is of no use, but
 * must wait if the brokers are down. So a failure is put down to the topic only if Kafka refuses
 * outright, or if it lasts for PATIENCE_US while the brokers go on answering.
 */
static void
exchange_serial(void *argument)
{
	SerialClients *clients = argument;
	SerialCall *serial = clients->serial;
	Instant deadline = INSTANT_NEVER;
	Failure last = {0};

	serial->outcome = SERIAL_NO_BROKER;
	while (brokers_answer(clients, &serial->failure))
	{
		bool is_final = clock_now() > deadline;

		if (!is_final)
		{
			if (failure_is_set(&last))
				client_poll(clients->producer, RETRY_MS);
			deadline = MIN(deadline, clock_now() + PATIENCE_US);
			last = (Failure){0};
			is_final = (serial->value ? write_serial : read_serial)(clients, &last);
		}
		if (is_final || !failure_is_set(&last))
		{
			serial->outcome = failure_is_set(&last) ? SERIAL_NO_TOPIC : SERIAL_DONE;
			serial->failure = last;
			return;
		}
	}
}

void
position_topic_start_serial(const Config *config, SerialCall *serial)
{
	static SerialClients clients = {.reader = {.is_for_serial = true}};

	clients.serial = serial;
	clients.reader.config = config;
	clients.reader.key = serial->key;
	async_call_start(&serial->call, exchange_serial, &clients);
}
