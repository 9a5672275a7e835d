/*
 * A one-off visit to the brokers, for check().
 */
#ifndef PGLSN_PROBE_H
#define PGLSN_PROBE_H

#include "nodes/pg_list.h"

typedef struct ProbeResult
{
	int brokers;		 /* in the cluster; 0 if none answered */
	const char *problem; /* why none did, free of secrets */
	const char *hint;
} ProbeResult;

/*
 * Connects, logs in and asks for the list of brokers, within about timeout_ms. `options` is a list
 * of KafkaOption. Raises an error if librdkafka refuses them.
 */
extern ProbeResult probe_brokers(const char *brokers, const List *options, int timeout_ms);

#endif
