/*
 * What the sender knows of one broker.
 */
#ifndef PGLSN_COMMON_BROKER_STATS_H
#define PGLSN_COMMON_BROKER_STATS_H

#include <stdint.h>

#define MAX_BROKERS 64

typedef struct BrokerStats
{
	char address[256]; /* printable ASCII */
	char state[32];	   /* librdkafka's, in lower case: up, down, connect, auth, ... */
	int32_t node_id;   /* -1 for a bootstrap address */
	int64_t rtt_us;	   /* mean over the last second with requests; 0 if there was none yet */
	uint64_t errors;   /* since this producer was made */
} BrokerStats;

#endif
