/*
 * A one-off visit to the brokers or to the schema registry, for check().
 */
#ifndef PGLSN_SENDER_KAFKA_PROBE_H
#define PGLSN_SENDER_KAFKA_PROBE_H

#include "sender/async_call.h"
#include "sender/kafka/admin.h"

typedef struct Probe
{
	int brokers; /* in the cluster; 0 if none answered, and then these say why */
	char problem[768];
	char hint[256];
	AdminTopic trial; /* of new_topics, if that is set and a broker answered */
	char policies[PROTOCOL_MOST_PROBED_TOPICS]; /* see Probed */
	size_t policy_count;
	Failure failure;

	AsyncCall call;
	const Config *config;
} Probe;

/*
 * Starts probe->call; see sender/async_call.h. It connects, logs in and asks for the list of
 * brokers, within about PROTOCOL_PROBE_MS. With MODE_PROBE_REGISTRY it visits the registry instead,
 * and its only result is `failure`.
 */
extern void probe_start(const Config *config, Probe *probe);

#endif
