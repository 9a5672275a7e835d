/*
 * The probe uses the options and the login that a relay would, and changes nothing in Kafka: it
 * creates no topic and writes no record.
 */
#include <stdio.h>

#include "sender/kafka/client.h"
#include "sender/kafka/probe.h"
#include "sender/login/sasl.h"
#include "sender/memory.h"
#include "sender/registry/registry.h"

/* librdkafka refuses a request that names a topic twice. */
static bool
is_repeat(const Property *topics, size_t at)
{
	for (size_t i = 0; i < at; i++)
		if (strcmp(topics[i].name, topics[at].name) == 0)
			return true;
	return false;
}

static void
take_policy(void *argument, const rd_kafka_ConfigResource_t *described)
{
	Probe *probe = argument;

	for (size_t i = 0; i < probe->policy_count; i++)
		if (strcmp(rd_kafka_ConfigResource_name(described), probe->config->probed_topics[i].name) ==
			0)
			probe->policies[i] = (char) client_cleanup_policy(described);
}

static void
ask_for_policies(Client *client, Probe *probe)
{
	const Property *topics = probe->config->probed_topics;
	const char *names[PROTOCOL_MOST_PROBED_TOPICS];
	size_t count = 0;

	for (size_t i = 0; i < COUNT_OF(names) && topics[i].name; probe->policy_count = ++i)
		if (!is_repeat(topics, i))
			names[count++] = topics[i].name;
	client_describe_topics(client, names, count, PROTOCOL_TRIAL_MS, take_policy, probe);
}

/* A token is fetched first, so that a failure to get one is told in its own words. */
static void
ask(void *argument)
{
	Probe *probe = argument;
	Instant deadline = clock_now() + MILLISECONDS(PROTOCOL_PROBE_MS);
	Client *client;

	if (probe->config->mode == MODE_PROBE_REGISTRY)
	{
		registry_probe(probe->config, &probe->failure);
		return;
	}
	free(sasl_token(probe->config, &probe->failure).text);
	if (failure_is_set(&probe->failure) ||
		!(client = client_open(RD_KAFKA_PRODUCER, probe->config, NULL, NULL, &probe->failure)))
		return;

	/* The client is left open, since the sender exits once the relay has the result. */
	if ((probe->brokers = client_await_brokers(client, deadline - clock_now())) < 0)
	{
		probe->brokers = 0;
		snprintf(probe->problem, sizeof(probe->problem), "%s", client_problem(client));
		snprintf(probe->hint, sizeof(probe->hint), "%s", client_hint(client));
		return;
	}
	strcpy(probe->trial.name, PROTOCOL_TRIAL_TOPIC);
	if (probe->config->creates_topics)
		admin_try(client, &probe->trial);
	ask_for_policies(client, probe);
}

void
probe_start(const Config *config, Probe *probe)
{
	probe->config = config;
	async_call_start(&probe->call, ask, probe);
}
