#include "postgres.h"

#include "utils/timestamp.h"

#include "sender/client.h"
#include "sender/positions.h"

#define SLICE_MS 50
#define PATIENCE_MS 10000
#define RECENT_RECORDS 1000

struct Positions
{
	Client *client;
	const char *name;
	const char *transactional_id;
	rd_kafka_topic_t *topic;
	void (*idle)(void);
	TimestampTz progress_at;
};

char *
positions_acl_hint(const char *topic, const char *transactional_id)
{
	return psprintf(
		"Its ACLs must allow Describe, Read and Write on topic \"%s\", and Describe and Write on "
		"transactional id \"%s\".",
		topic, transactional_id);
}

static NORETURN void
fail(const Positions *positions, const char *action, const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("could not %s position topic \"%s\": %s", action, positions->name, reason),
			errhint("Create it with one partition and cleanup.policy=compact, or grant Create on "
					"it. %s",
					positions_acl_hint(positions->name, positions->transactional_id)));
}

static void
keep_waiting(Positions *positions)
{
	TimestampTz now = GetCurrentTimestamp();

	positions->idle();
	rd_kafka_poll(positions->client->handle, 0);
	if (client_is_down(positions->client, now))
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("no Kafka broker can be reached: %s", client_problem(positions->client)),
				errhint("%s", client_hint(positions->client)));
	if (TimestampDifferenceExceeds(positions->progress_at, now, PATIENCE_MS))
		ereport(
			ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("could not read position topic \"%s\" to its end in time", positions->name),
			errdetail("A broker is not answering, or another producer has a transaction open."),
			errhint("A crashed relay's transaction ends at its transaction.timeout.ms. With a "
					"pglsn_kafka.position_topic of its own, this relay need not wait for that."));
}

static rd_kafka_event_t *
await_result(Positions *positions)
{
	rd_kafka_event_t *event;

	positions->progress_at = GetCurrentTimestamp();
	while (!(event = rd_kafka_queue_poll(positions->client->results, SLICE_MS)))
		keep_waiting(positions);
	return event;
}

static rd_kafka_resp_err_t
try_to_create(Positions *positions, const char *segment_bytes)
{
	char problem[256];
	rd_kafka_NewTopic_t *topic =
		rd_kafka_NewTopic_new(positions->name, 1, -1, problem, sizeof(problem));
	rd_kafka_event_t *event;
	rd_kafka_resp_err_t error;
	size_t count;

	if (!topic)
		fail(positions, "create", problem);
	rd_kafka_NewTopic_set_config(topic, "cleanup.policy", "compact");
	if (segment_bytes)
		rd_kafka_NewTopic_set_config(topic, "segment.bytes", segment_bytes);
	rd_kafka_CreateTopics(positions->client->handle, &topic, 1, NULL, positions->client->results);
	rd_kafka_NewTopic_destroy(topic);
	event = await_result(positions);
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
static rd_kafka_resp_err_t
create_topic(Positions *positions)
{
	static const char *const sizes[] = {"16777216", "67108864", NULL};
	rd_kafka_resp_err_t error = RD_KAFKA_RESP_ERR_POLICY_VIOLATION;

	for (size_t i = 0; i < lengthof(sizes) && (error == RD_KAFKA_RESP_ERR_POLICY_VIOLATION ||
											   error == RD_KAFKA_RESP_ERR_INVALID_CONFIG);
		 i++)
		error = try_to_create(positions, sizes[i]);
	return error;
}

static bool
has_config(const rd_kafka_ConfigResource_t *topic, const char *name, const char *value)
{
	return bytes_equal(bytes_of(client_config_value(topic, name)), bytes_of(value));
}

/* Without the right to describe its configuration, the topic is taken on trust. */
static rd_kafka_resp_err_t
inspect_topic(Positions *positions)
{
	rd_kafka_ConfigResource_t *request =
		rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, positions->name);
	rd_kafka_event_t *event;
	rd_kafka_resp_err_t error;
	bool expires = false;
	size_t count;

	rd_kafka_DescribeConfigs(positions->client->handle, &request, 1, NULL,
							 positions->client->results);
	rd_kafka_ConfigResource_destroy(request);
	event = await_result(positions);
	if (!(error = rd_kafka_event_error(event)))
	{
		const rd_kafka_ConfigResource_t *topic = *rd_kafka_DescribeConfigs_result_resources(
			rd_kafka_event_DescribeConfigs_result(event), &count);

		expires = !(error = rd_kafka_ConfigResource_error(topic)) &&
				  !has_config(topic, "cleanup.policy", "compact") &&
				  !(has_config(topic, "retention.ms", "-1") &&
					has_config(topic, "retention.bytes", "-1"));
	}
	rd_kafka_event_destroy(event);
	if (expires)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("records in position topic \"%s\" can expire", positions->name),
				errhint("Set cleanup.policy=compact on it, or name another topic in "
						"pglsn_kafka.position_topic."));
	return error;
}

/* 0 once the topic can be read. */
static rd_kafka_resp_err_t
look_up_topic(Positions *positions)
{
	const struct rd_kafka_metadata *metadata;
	rd_kafka_resp_err_t error =
		rd_kafka_metadata(positions->client->handle, false, positions->topic, &metadata, 1000);

	if (error)
		return error;
	error = metadata->topic_cnt == 1 ? metadata->topics->err : RD_KAFKA_RESP_ERR__TIMED_OUT;
	rd_kafka_metadata_destroy(metadata);
	return error;
}

Positions *
positions_open(const ProducerConfig *settings, const char *topic, void (*idle)(void))
{
	static const char *const defaults[] = {NULL};
	rd_kafka_conf_t *config = client_configure(settings->brokers, settings->options, defaults);
	Positions *positions = palloc0(sizeof(Positions));
	rd_kafka_resp_err_t error;

	client_set(config, "isolation.level", "read_committed");
	client_set(config, "enable.partition.eof", "true");
	client_set(config, "auto.offset.reset", "earliest");
	client_set(config, "auto.commit.enable", "false");
	client_set(config, "allow.auto.create.topics", "false");
	client_set(config, "fetch.wait.max.ms", "10");
	client_set(config, "fetch.error.backoff.ms", "50");
	client_set(config, "queued.max.messages.kbytes", "1024");
	*positions = (Positions){.client = client_open(RD_KAFKA_CONSUMER, config, settings->options),
							 .name = topic,
							 .transactional_id = settings->transactional_id,
							 .idle = idle};
	positions->client->results = rd_kafka_queue_new(positions->client->handle);
	if (inspect_topic(positions) && (error = create_topic(positions)) &&
		error != RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS &&
		error != RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
		fail(positions, "create", rd_kafka_err2str(error));

	/* A new topic takes a moment to reach every broker. */
	positions->topic = client_topic(positions->client, topic, NULL);
	for (int tries = 0; (error = look_up_topic(positions)); tries++)
	{
		if (tries == 40 || error == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
			fail(positions, "find", rd_kafka_err2str(error));
		rd_kafka_poll(positions->client->handle, SLICE_MS);
		keep_waiting(positions);
	}
	return positions;
}

void
positions_close(Positions *positions)
{
	client_close(positions->client);
	pfree(positions);
}

static char *
scan(Positions *positions, int64 start, const char *key, int64 through)
{
	char *value = NULL;
	bool done = false;

	if (rd_kafka_consume_start(positions->topic, 0, start) != 0)
		fail(positions, "read", rd_kafka_err2str(rd_kafka_last_error()));
	positions->client->consumed = positions->topic;
	positions->progress_at = GetCurrentTimestamp();
	while (!done)
	{
		rd_kafka_message_t *message = rd_kafka_consume(positions->topic, 0, SLICE_MS);
		rd_kafka_resp_err_t error = message ? message->err : RD_KAFKA_RESP_ERR_NO_ERROR;

		if (message && !error)
		{
			positions->progress_at = GetCurrentTimestamp();
			if (bytes_equal((Bytes){message->key, message->key_len}, bytes_of(key)))
			{
				if (value)
					pfree(value);
				value = message->payload ? pnstrdup(message->payload, message->len) : NULL;
			}
			done = through >= 0 && message->offset >= through;
		}
		else if (error == RD_KAFKA_RESP_ERR__PARTITION_EOF)
			done = message->offset > through;
		if (message)
			rd_kafka_message_destroy(message);
		if (error && error != RD_KAFKA_RESP_ERR__PARTITION_EOF)
			fail(positions, "read", rd_kafka_err2str(error));
		keep_waiting(positions);
	}
	positions->client->consumed = NULL;
	rd_kafka_consume_stop(positions->topic, 0);
	return value;
}

char *
positions_read(Positions *positions, const char *key, int64 through)
{
	char *value = scan(positions, RD_KAFKA_OFFSET_TAIL(RECENT_RECORDS), key, through);

	return value ? value : scan(positions, RD_KAFKA_OFFSET_BEGINNING, key, through);
}
