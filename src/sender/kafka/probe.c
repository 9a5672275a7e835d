#include <stdio.h>

#include "sender/kafka/client.h"
#include "sender/async_call.h"
#include "sender/login/sasl.h"
#include "sender/memory.h"
#include "sender/kafka/probe.h"
#include "sender/registry/registry.h"

#define ATTEMPT_MS 1000

static struct
{
	AsyncCall errand;
	const Config *config;
	Client *client; /* it holds the problem's text until the sender exits */
} visit;

static CleanupPolicy
policy_of(const rd_kafka_ConfigResource_t *topic)
{
	const char *policy = client_config_value(topic, "cleanup.policy");

	if (rd_kafka_ConfigResource_error(topic) == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
		return POLICY_NO_TOPIC;
	if (!policy)
		return POLICY_UNKNOWN;
	if (!strstr(policy, "compact"))
		return POLICY_DELETE;
	return strstr(policy, "delete") ? POLICY_BOTH : POLICY_COMPACT;
}

/* librdkafka refuses a request that names a topic twice. */
static bool
is_repeat(const Property *topics, size_t at)
{
	for (size_t i = 0; i < at; i++)
		if (strcmp(topics[i].name, topics[at].name) == 0)
			return true;
	return false;
}

/* Unlike a request for metadata, this makes no broker create a topic. */
static void
ask_for_policies(Client *client, const Property *topics, Probe *probe)
{
	rd_kafka_ConfigResource_t *requests[PROTOCOL_MOST_PROBED_TOPICS];
	const rd_kafka_ConfigResource_t **answers = NULL;
	rd_kafka_queue_t *queue;
	rd_kafka_event_t *event;
	size_t count = 0;

	for (size_t i = 0; i < PROTOCOL_MOST_PROBED_TOPICS && topics[i].name; probe->policy_count = ++i)
		if (!is_repeat(topics, i))
			requests[count++] = memory_checked(
				rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topics[i].name));
	if (count == 0)
		return;
	queue = rd_kafka_queue_new(client->handle);
	rd_kafka_DescribeConfigs(client->handle, requests, count, NULL, queue);
	rd_kafka_ConfigResource_destroy_array(requests, count);
	if ((event = rd_kafka_queue_poll(queue, PROTOCOL_TRIAL_MS)) && !rd_kafka_event_error(event))
		answers = rd_kafka_DescribeConfigs_result_resources(
			rd_kafka_event_DescribeConfigs_result(event), &count);
	for (size_t i = 0; answers && i < count; i++)
		for (size_t asked = 0; asked < probe->policy_count; asked++)
			if (answers[i] &&
				strcmp(rd_kafka_ConfigResource_name(answers[i]), topics[asked].name) == 0)
				probe->policies[asked] = (char) policy_of(answers[i]);
	rd_kafka_event_destroy(event);
	rd_kafka_queue_destroy(queue);
}

static void
ask(void *argument)
{
	Probe *probe = argument;
	Instant deadline = clock_now() + MILLISECONDS(PROTOCOL_PROBE_MS);
	Client *client;

	if (visit.config->mode == MODE_PROBE_REGISTRY)
	{
		registry_probe(visit.config, &probe->failure);
		return;
	}
	free(login_token(visit.config, &probe->failure).text);
	if (failure_is_set(&probe->failure))
		return;
	client = visit.client =
		client_open(RD_KAFKA_PRODUCER, visit.config,
					client_configure(visit.config, NULL, NULL, &probe->failure), &probe->failure);
	while (client && clock_now() < deadline && !client_is_down(client, clock_now()))
	{
		const struct rd_kafka_metadata *metadata;

		if (!rd_kafka_metadata(client->handle, false, NULL, &metadata, ATTEMPT_MS))
		{
			probe->brokers = metadata->broker_cnt;
			rd_kafka_metadata_destroy(metadata);
			strcpy(probe->trial.name, PROTOCOL_TRIAL_TOPIC);
			if (visit.config->creates_topics)
				admin_try(client, &probe->trial);
			ask_for_policies(client, visit.config->probed_topics, probe);
			return;
		}
		client_poll(client, 10);
		probe->problem = client_problem(client);
		snprintf(probe->hint, sizeof(probe->hint), "%s", client_hint(client));
	}
}

void
probe_start(const Config *config, Probe *probe)
{
	visit.config = config;
	async_call_start(&visit.errand, ask, probe);
}

bool
probe_ends(Probe *probe)
{
	return async_call_ends(&visit.errand);
}
