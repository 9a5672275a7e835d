/*
 * The part of sender/producer.h that reads a topic's configuration.
 */
#include "postgres.h"

#include "sender/client.h"
#include "sender/producer.h"

#define TIMEOUT_MS 1000

static int64
limit_in(const rd_kafka_ConfigResource_t *topic, const char *name)
{
	const char *value = client_config_value(topic, name);

	/* Before Kafka 3.6 one setting served for both directions. */
	if (!value)
		value = client_config_value(topic, "message.timestamp.difference.max.ms");
	return value ? strtoll(value, NULL, 10) : LIMIT_UNKNOWN;
}

TimestampLimits
producer_timestamp_limits(Producer *producer, const char *name)
{
	rd_kafka_t *handle = producer_client(producer)->handle;
	rd_kafka_queue_t *queue = rd_kafka_queue_new(handle);
	rd_kafka_ConfigResource_t *request = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, name);
	TimestampLimits limits = {LIMIT_UNKNOWN, LIMIT_UNKNOWN};
	rd_kafka_event_t *event;
	size_t count;

	rd_kafka_DescribeConfigs(handle, &request, 1, NULL, queue);
	rd_kafka_ConfigResource_destroy(request);
	if ((event = rd_kafka_queue_poll(queue, TIMEOUT_MS)) && !rd_kafka_event_error(event))
	{
		const rd_kafka_ConfigResource_t **topics = rd_kafka_DescribeConfigs_result_resources(
			rd_kafka_event_DescribeConfigs_result(event), &count);

		if (count == 1)
			limits = (TimestampLimits){limit_in(*topics, "message.timestamp.before.max.ms"),
									   limit_in(*topics, "message.timestamp.after.max.ms")};
	}
	rd_kafka_event_destroy(event);
	rd_kafka_queue_destroy(queue);
	return limits;
}
