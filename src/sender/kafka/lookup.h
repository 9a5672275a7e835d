/*
 * Asks the brokers about topics: whether they exist, their partitions and leaders, and their
 * limits. A look of sender/dispatch/watch.h also asks for the partitions' offsets.
 *
 * A librdkafka client never lets go of a topic that it has heard of, and goes on asking about it.
 * So lookups have a client of their own, which is cheap to replace, and a producer hears only of
 * topics that exist.
 */
#ifndef PGLSN_SENDER_KAFKA_LOOKUP_H
#define PGLSN_SENDER_KAFKA_LOOKUP_H

#include "sender/async_call.h"
#include "sender/config.h"

#define LOOKUP_MOST_TOPICS 200

typedef enum Finding
{
	FOUND_NOTHING_SURE, /* as while a topic is being made */
	FOUND_TOPIC,
	FOUND_MISSING,
	FOUND_DENIED,
	FOUND_INVALID /* it can never exist */
} Finding;

/* What a topic's configuration refuses. Numbers are LIMIT_UNKNOWN without the right to read it. */
typedef struct TopicLimits
{
	int64_t batch_bytes;
	int64_t before_ms; /* how far a timestamp may be from a broker's clock */
	int64_t after_ms;
	bool needs_key;
} TopicLimits;

#define NO_TOPIC_LIMITS ((TopicLimits){LIMIT_UNKNOWN, LIMIT_UNKNOWN, LIMIT_UNKNOWN, false})

/* Either may be OFFSET_UNKNOWN, as while the partition has no leader. */
typedef struct PartitionOffsets
{
	int64_t start;
	int64_t end;
} PartitionOffsets;

typedef struct LookupTopic
{
	char name[TOPIC_MAX_LENGTH + 1];
	bool wants_limits;

	Finding finding;
	int32_t partition_count;
	bool *has_leader;		   /* for each partition; the asker frees it */
	PartitionOffsets *offsets; /* likewise, for a look */
	bool is_described;		   /* Kafka has answered about its limits, if only with a denial */
	TopicLimits limits;
	CleanupPolicy policy;
} LookupTopic;

typedef struct Lookup
{
	int count; /* 0 closes the client */
	LookupTopic topics[LOOKUP_MOST_TOPICS];
	bool is_look; /* always or never; it then has no broker create a topic */
	bool wants_new_client;
	bool answered;
	Failure failure;

	AsyncCall call;
	const Config *config;
	struct Client *client; /* kept from one lookup to the next */
	int timeout_ms;
} Lookup;

/* Starts lookup->call; see sender/async_call.h. */
extern void lookup_start(const Config *config, Lookup *lookup);

#endif
