/*
 * One CreateTopics request for each call, and the sorting of Kafka's many errors into the few
 * results that sender/dispatch/creation.h acts on.
 */
#include <stdio.h>

#include "sender/kafka/admin.h"
#include "sender/kafka/client.h"
#include "sender/memory.h"

#define TIMEOUT_MS 15000

static CreateResult
result_of(rd_kafka_resp_err_t error)
{
	switch (error)
	{
		case RD_KAFKA_RESP_ERR_NO_ERROR:
			return CREATE_DONE;
		case RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS:
			return CREATE_EXISTS;
		case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
		case RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED:
			return CREATE_DENIED;
		case RD_KAFKA_RESP_ERR_INVALID_PARTITIONS:
		case RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR:
		case RD_KAFKA_RESP_ERR_INVALID_CONFIG:
		case RD_KAFKA_RESP_ERR_INVALID_REQUEST:
		case RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE: /* the brokers' defaults, before Kafka 2.4 */
			return CREATE_INVALID;
		case RD_KAFKA_RESP_ERR_POLICY_VIOLATION:
		case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION: /* as when a_b collides with a.b */
			return CREATE_REFUSED;
		default:
			return CREATE_UNSURE;
	}
}

static void
set_result(AdminTopic *topic, rd_kafka_resp_err_t error, const char *words)
{
	size_t length;

	topic->result = result_of(error);
	snprintf(topic->words, sizeof(topic->words), "%s",
			 words && words[0] ? words : rd_kafka_err2str(error));

	/* The words become part of a sentence, so they lose their full stop. */
	length = strlen(topic->words);
	if (length > 0 && topic->words[length - 1] == '.')
		topic->words[length - 1] = '\0';
}

/*
 * common/protocol.c has checked the numbers, so librdkafka can fail here only for lack of memory.
 */
static rd_kafka_NewTopic_t *
describe_topic(const Config *config, const AdminTopic *wanted)
{
	bool compacted = wanted->compacted;
	char problem[256];
	rd_kafka_NewTopic_t *topic = memory_checked(rd_kafka_NewTopic_new(
		wanted->name, config->new_partitions, config->new_replicas, problem, sizeof(problem)));

	for (const Property *each = config->new_configs; each->name; each++)
	{
		compacted &= strcmp(each->name, "cleanup.policy") != 0;
		rd_kafka_NewTopic_set_config(topic, each->name, each->value);
	}
	if (compacted)
		rd_kafka_NewTopic_set_config(topic, "cleanup.policy", "compact");
	return topic;
}

static void
read_answer(rd_kafka_event_t *event, AdminTopic *topics, int count)
{
	rd_kafka_resp_err_t error = event ? rd_kafka_event_error(event) : RD_KAFKA_RESP_ERR__TIMED_OUT;
	const rd_kafka_topic_result_t **results = NULL;
	size_t result_count = 0;

	if (!error)
		results = rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(event),
													  &result_count);
	for (AdminTopic *topic = topics; topic < topics + count; topic++)
	{
		set_result(topic, error ? error : RD_KAFKA_RESP_ERR__BAD_MSG,
				   event && error ? rd_kafka_event_error_string(event) : NULL);
		for (size_t i = 0; i < result_count; i++)
			if (results[i] && strcmp(rd_kafka_topic_result_name(results[i]), topic->name) == 0)
				set_result(topic, rd_kafka_topic_result_error(results[i]),
						   rd_kafka_topic_result_error_string(results[i]));
	}
}

static void
ask(Client *client, AdminTopic *topics, int count, bool only_validate, int timeout_ms)
{
	rd_kafka_AdminOptions_t *options =
		rd_kafka_AdminOptions_new(client->handle, RD_KAFKA_ADMIN_OP_CREATETOPICS);
	rd_kafka_queue_t *queue = rd_kafka_queue_new(client->handle);
	rd_kafka_NewTopic_t *described[ADMIN_MOST_TOPICS] = {0};
	rd_kafka_event_t *event;
	char problem[256];

	rd_kafka_AdminOptions_set_validate_only(options, only_validate, problem, sizeof(problem));
	rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, problem, sizeof(problem));
	rd_kafka_AdminOptions_set_operation_timeout(options, timeout_ms, problem, sizeof(problem));
	for (int i = 0; i < count; i++)
		described[i] = describe_topic(client->config, &topics[i]);
	rd_kafka_CreateTopics(client->handle, described, (size_t) count, options, queue);
	rd_kafka_NewTopic_destroy_array(described, (size_t) count);
	rd_kafka_AdminOptions_destroy(options);
	event = rd_kafka_queue_poll(queue, timeout_ms + timeout_ms / 10);
	read_answer(event, topics, count);
	rd_kafka_event_destroy(event);
	rd_kafka_queue_destroy(queue);
	client_poll(client, 0);
}

static void
create(void *argument)
{
	AdminRequest *request = argument;

	if (request->count > 0 && !request->client)
		request->client =
			client_open(RD_KAFKA_PRODUCER, request->config, NULL, NULL, &request->failure);
	if (request->count > 0 && request->client)
		ask(request->client, request->topics, request->count, false, TIMEOUT_MS);

	/* A client that got no answer may be connected to the one broker that hangs, so start anew. */
	if (request->count == 0 || request->topics[0].result == CREATE_UNSURE)
		client_discard(&request->client);
}

void
admin_start(const Config *config, AdminRequest *request)
{
	request->config = config;
	async_call_start(&request->call, create, request);
}

void
admin_try(Client *client, AdminTopic *topic)
{
	ask(client, topic, 1, true, PROTOCOL_TRIAL_MS);
}
