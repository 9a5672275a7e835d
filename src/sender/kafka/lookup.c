/*
 * A lookup is one request for metadata, and one for configurations if some topic wants its limits.
 * A look adds two for offsets to each leader. All of this but lookup_start() runs on the call's
 * thread.
 */
#include "sender/kafka/client.h"
#include "sender/kafka/lookup.h"
#include "sender/memory.h"

/* A login far away can take seconds, so each attempt that fails doubles the next one's time. */
#define FIRST_TIMEOUT_MS 1000
#define MOST_TIMEOUT_MS 16000

static bool
has_handle(const Lookup *lookup, const char *name)
{
	for (size_t i = 0; lookup->client && i < lookup->client->topic_count; i++)
		if (strcmp(rd_kafka_topic_name(lookup->client->topics[i]), name) == 0)
			return true;
	return false;
}

/*
 * librdkafka's request for metadata names all the topics that the client has a handle for. So make
 * one for each topic of this lookup, on a new client if the old one would have too many.
 */
static bool
make_handles(Lookup *lookup)
{
	/* An end that an open transaction held back would seem to have gone back. */
	static const char *const for_looks[] = {"allow.auto.create.topics", "false", "isolation.level",
											"read_uncommitted", NULL};
	size_t needed = lookup->client ? lookup->client->topic_count : 0;

	for (int i = 0; i < lookup->count; i++)
		needed += !has_handle(lookup, lookup->topics[i].name);
	if (needed > LOOKUP_MOST_TOPICS || lookup->wants_new_client)
		client_discard(&lookup->client);
	if (!lookup->client)
		lookup->client = client_open(RD_KAFKA_PRODUCER, lookup->config, NULL,
									 lookup->is_look ? for_looks : NULL, &lookup->failure);
	for (int i = 0; i < lookup->count && !failure_is_set(&lookup->failure); i++)
		if (!has_handle(lookup, lookup->topics[i].name))
			client_topic(lookup->client, lookup->topics[i].name, &lookup->failure);
	return !failure_is_set(&lookup->failure);
}

static LookupTopic *
find(Lookup *lookup, const char *name)
{
	for (int i = 0; name && i < lookup->count; i++)
		if (strcmp(lookup->topics[i].name, name) == 0)
			return &lookup->topics[i];
	return NULL;
}

static void
read_topic(LookupTopic *topic, const struct rd_kafka_metadata_topic *metadata)
{
	if (metadata->err == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
		topic->finding = FOUND_MISSING;
	else if (metadata->err == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
		topic->finding = FOUND_DENIED;
	else if (metadata->err == RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION)
		topic->finding = FOUND_INVALID;
	if (metadata->err || metadata->partition_cnt <= 0 || topic->has_leader)
		return;
	topic->finding = FOUND_TOPIC;
	topic->partition_count = metadata->partition_cnt;
	topic->has_leader = memory_zeroed((size_t) metadata->partition_cnt, sizeof(bool));
	for (int i = 0; i < metadata->partition_cnt; i++)
		if (metadata->partitions[i].id >= 0 && metadata->partitions[i].id < topic->partition_count)
			topic->has_leader[metadata->partitions[i].id] = metadata->partitions[i].leader >= 0;
}

static bool
ask_for_metadata(Lookup *lookup)
{
	const struct rd_kafka_metadata *metadata;
	LookupTopic *topic;

	if (rd_kafka_metadata(lookup->client->handle, false, NULL, &metadata, lookup->timeout_ms))
		return false;
	for (int i = 0; i < metadata->topic_cnt; i++)
		if ((topic = find(lookup, metadata->topics[i].topic)))
			read_topic(topic, &metadata->topics[i]);
	rd_kafka_metadata_destroy(metadata);
	return true;
}

static int64_t
number_in(const rd_kafka_ConfigResource_t *topic, const char *name)
{
	const char *value = client_config_value(topic, name);

	return value ? MAX(strtoll(value, NULL, 10), LIMIT_UNKNOWN) : LIMIT_UNKNOWN;
}

static bool
mentions(const rd_kafka_ConfigResource_t *topic, const char *name, const char *word)
{
	const char *value = client_config_value(topic, name);

	return value && strstr(value, word);
}

static TopicLimits
limits_of(const rd_kafka_ConfigResource_t *topic)
{
	TopicLimits limits = {number_in(topic, "max.message.bytes"),
						  number_in(topic, "message.timestamp.before.max.ms"),
						  number_in(topic, "message.timestamp.after.max.ms"),
						  mentions(topic, "cleanup.policy", "compact")};

	/* Before Kafka 3.6 one setting served for both directions. */
	if (limits.before_ms == LIMIT_UNKNOWN)
		limits.before_ms = limits.after_ms =
			number_in(topic, "message.timestamp.difference.max.ms");
	if (mentions(topic, "message.timestamp.type", "LogAppendTime"))
		limits.before_ms = limits.after_ms = INT64_MAX;
	return limits;
}

static void
take_limits(void *lookup, const rd_kafka_ConfigResource_t *described)
{
	LookupTopic *topic = find(lookup, rd_kafka_ConfigResource_name(described));

	if (!topic)
		return;
	topic->is_described = true;
	topic->limits = limits_of(described);
	topic->policy = client_cleanup_policy(described);
}

static void
ask_for_limits(Lookup *lookup)
{
	const char *names[LOOKUP_MOST_TOPICS];
	size_t count = 0;

	for (int i = 0; i < lookup->count; i++)
		if (lookup->topics[i].wants_limits && lookup->topics[i].finding == FOUND_TOPIC)
			names[count++] = lookup->topics[i].name;
	client_describe_topics(lookup->client, names, count, 2 * lookup->timeout_ms, take_limits,
						   lookup);
}

/*
 * Asks for the start or the end of each partition that has a leader. False if a broker has failed,
 * which leaves all of them unknown.
 */
static bool
ask_for_offsets(Lookup *lookup, int64_t which)
{
	rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(lookup->count);
	bool good;

	for (const LookupTopic *topic = lookup->topics; topic < lookup->topics + lookup->count; topic++)
		for (int32_t i = 0; i < topic->partition_count; i++)
			if (topic->has_leader[i])
				rd_kafka_topic_partition_list_add(list, topic->name, i)->offset = which;
	good = list->cnt == 0 ||
		   !rd_kafka_offsets_for_times(lookup->client->handle, list, lookup->timeout_ms);
	for (int i = 0; good && i < list->cnt; i++)
	{
		const rd_kafka_topic_partition_t *answer = &list->elems[i];
		PartitionOffsets *offsets = &find(lookup, answer->topic)->offsets[answer->partition];

		if (!answer->err && answer->offset >= 0)
			*(which == RD_KAFKA_OFFSET_END ? &offsets->end : &offsets->start) = answer->offset;
	}
	rd_kafka_topic_partition_list_destroy(list);
	return good;
}

static bool
look(Lookup *lookup)
{
	for (LookupTopic *topic = lookup->topics; topic < lookup->topics + lookup->count; topic++)
	{
		topic->offsets = memory_zeroed((size_t) topic->partition_count, sizeof(PartitionOffsets));
		for (int32_t i = 0; i < topic->partition_count; i++)
			topic->offsets[i] = (PartitionOffsets){OFFSET_UNKNOWN, OFFSET_UNKNOWN};
	}
	return ask_for_offsets(lookup, RD_KAFKA_OFFSET_BEGINNING) &&
		   ask_for_offsets(lookup, RD_KAFKA_OFFSET_END);
}

static void
ask(void *argument)
{
	Lookup *lookup = argument;

	if (lookup->count > 0 && make_handles(lookup) && (lookup->answered = ask_for_metadata(lookup)))
	{
		ask_for_limits(lookup);
		client_poll(lookup->client, 0);
		if (!lookup->is_look || look(lookup))
			return;
	}

	/* A client that got no answer may be connected to the one broker that hangs, so start anew. */
	client_discard(&lookup->client);
	lookup->timeout_ms =
		lookup->count > 0 ? MIN(2 * lookup->timeout_ms, MOST_TIMEOUT_MS) : FIRST_TIMEOUT_MS;
}

void
lookup_start(const Config *config, Lookup *lookup)
{
	lookup->config = config;
	lookup->timeout_ms = MAX(lookup->timeout_ms, FIRST_TIMEOUT_MS);
	async_call_start(&lookup->call, ask, lookup);
}
