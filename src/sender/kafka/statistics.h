/*
 * Reads the JSON in which librdkafka gives its statistics.
 */
#ifndef PGLSN_SENDER_KAFKA_STATISTICS_H
#define PGLSN_SENDER_KAFKA_STATISTICS_H

#include <stdbool.h>

#include "common/broker_stats.h"

/*
 * Replaces the `known` entries of `brokers` with those in the JSON, and returns how many there are
 * now. Sets *any_up if one is up. Overwrites the JSON.
 */
extern int statistics_read_brokers(char *json, BrokerStats *brokers, int known, bool *any_up);

#endif
