/* What the benchmark's programs share. Any failure ends the program with a message. */
#ifndef BENCH_COMMON_H
#define BENCH_COMMON_H

#define _GNU_SOURCE
#include <err.h>
#include <inttypes.h>
#include <librdkafka/rdkafka.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static inline void *
allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory)
		err(1, "%zu times %zu bytes", count, size);
	return memory;
}

/* The wall clock, which PostgreSQL and the broker read too. */
static inline int64_t
now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * INT64_C(1000000) + now.tv_nsec / 1000;
}

/* properties holds names and values in turn, and ends with NULL. */
static inline rd_kafka_t *
open_client(rd_kafka_type_t type, const char *brokers, const char *const *properties)
{
	char error[512];
	rd_kafka_conf_t *conf = rd_kafka_conf_new();
	rd_kafka_t *client;

	if (rd_kafka_conf_set(conf, "bootstrap.servers", brokers, error, sizeof(error)))
		errx(1, "%s", error);
	for (; *properties; properties += 2)
		if (rd_kafka_conf_set(conf, properties[0], properties[1], error, sizeof(error)))
			errx(1, "%s", error);
	if (type == RD_KAFKA_PRODUCER)
		rd_kafka_conf_set_events(conf, RD_KAFKA_EVENT_DR);
	if (!(client = rd_kafka_new(type, conf, error, sizeof(error))))
		errx(1, "%s", error);
	return client;
}

/* The topics whose names are the stem and a number below count, with their leaders known. */
static inline rd_kafka_topic_t **
open_topics(rd_kafka_t *client, const char *stem, int count)
{
	rd_kafka_topic_t **topics = allocate(count, sizeof(*topics));
	const struct rd_kafka_metadata *metadata;

	for (int number = 0; number < count; number++)
	{
		char name[128];

		snprintf(name, sizeof(name), "%s%d", stem, number);
		topics[number] = rd_kafka_topic_new(client, name, NULL);
	}
	if (rd_kafka_metadata(client, true, NULL, &metadata, 60000))
		errx(1, "no metadata for the topics %s*", stem);
	rd_kafka_metadata_destroy(metadata);
	return topics;
}

/* As durable as the relay's producer, and it sends at once. */
static inline rd_kafka_t *
open_producer(const char *brokers)
{
	static const char *const properties[] = {"enable.idempotence",	 "true", "linger.ms", "0",
											 "socket.nagle.disable", "true", NULL};

	return open_client(RD_KAFKA_PRODUCER, brokers, properties);
}

static inline void
produce_keyed(rd_kafka_t *producer, const char *topic, const char *key, char *value, size_t size)
{
	rd_kafka_resp_err_t error = rd_kafka_producev(
		producer, RD_KAFKA_V_TOPIC(topic), RD_KAFKA_V_KEY(key, key ? strlen(key) : 0),
		RD_KAFKA_V_VALUE(value, size), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_END);

	if (error)
		errx(1, "cannot produce to %s: %s", topic, rd_kafka_err2str(error));
}

static inline void
produce(rd_kafka_t *producer, const char *topic, char *value, size_t size)
{
	produce_keyed(producer, topic, NULL, value, size);
}

/* Takes the next event of a producer's main queue; true if it was a delivery report. */
static inline bool
take_report(rd_kafka_queue_t *queue, int timeout_ms)
{
	rd_kafka_event_t *event = rd_kafka_queue_poll(queue, timeout_ms);
	bool is_report = rd_kafka_event_type(event) == RD_KAFKA_EVENT_DR;
	const rd_kafka_message_t *message;

	while (is_report && (message = rd_kafka_event_message_next(event)))
		if (message->err)
			errx(1, "delivery failed: %s", rd_kafka_message_errstr(message));
	rd_kafka_event_destroy(event);
	return is_report;
}

#endif
