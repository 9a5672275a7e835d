/* Reading every committed record of a run back from Kafka, for the programs that verify them. */
#ifndef BENCH_READ_BACK_H
#define BENCH_READ_BACK_H

#include "common.h"

#define SILENCE_US 60000000

/* place numbers the partitions of all topics, topic by topic. */
typedef void RecordCheck(void *state, const rd_kafka_message_t *message, int topic, int place);

typedef struct ReadBack
{
	const char *stem; /* of the topics' names, which end in their numbers */
	int partitions;	  /* of each topic */
	int places;
	char **offsets; /* where the run starts in each place */
	RecordCheck *check;
	void *state;

	bool *finished;
	int unfinished;
	int64_t records;
	int64_t bytes;	  /* of their values */
	int64_t earliest; /* of the times at which the broker appended them, in milliseconds */
	int64_t latest;
} ReadBack;

static inline void
read_back_message(rd_kafka_message_t *message, void *argument)
{
	ReadBack *run = argument;
	const char *name = rd_kafka_topic_name(message->rkt);
	int topic = atoi(name + strlen(run->stem));
	int place = topic * run->partitions + message->partition;
	int64_t timestamp;

	if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF)
	{
		run->unfinished -= !run->finished[place];
		run->finished[place] = true;
		return;
	}
	if (message->err)
		errx(1, "%s: %s", name, rd_kafka_message_errstr(message));
	run->check(run->state, message, topic, place);
	timestamp = rd_kafka_message_timestamp(message, NULL);
	if (run->records++ == 0 || timestamp < run->earliest)
		run->earliest = timestamp;
	if (timestamp > run->latest)
		run->latest = timestamp;
	run->bytes += message->len;
}

/*
 * Checks each record, and that there are as many as expected. Then prints the earliest and the
 * latest timestamp and the bytes of the values, and ends the program.
 */
static inline void
read_back(ReadBack *run, const char *brokers, int64_t expected)
{
	/* A full queue would make the consumer pause for a second. */
	static const char *const properties[] = {"enable.partition.eof",
											 "true",
											 "isolation.level",
											 "read_committed",
											 "fetch.wait.max.ms",
											 "10",
											 "fetch.max.bytes",
											 "8388608",
											 "queued.min.messages",
											 "2000000",
											 "queued.max.messages.kbytes",
											 "1000000",
											 NULL};
	rd_kafka_t *consumer = open_client(RD_KAFKA_CONSUMER, brokers, properties);
	rd_kafka_queue_t *queue = rd_kafka_queue_new(consumer);
	rd_kafka_topic_t **topics = open_topics(consumer, run->stem, run->places / run->partitions);
	int64_t heard = now_us();

	run->finished = allocate(run->places, sizeof(bool));
	run->unfinished = run->places;
	for (int place = 0; place < run->places; place++)
		if (rd_kafka_consume_start_queue(topics[place / run->partitions], place % run->partitions,
										 atoll(run->offsets[place]), queue))
			errx(1, "cannot consume: %s", rd_kafka_err2str(rd_kafka_last_error()));
	while (run->unfinished > 0)
	{
		if (rd_kafka_consume_callback_queue(queue, 100, read_back_message, run) > 0)
			heard = now_us();
		else if (now_us() - heard > SILENCE_US)
			errx(1, "%d partitions were not read to their end", run->unfinished);
	}
	if (run->records != expected)
		errx(1, "Kafka has %" PRId64 " of %" PRId64 " records", run->records, expected);
	printf("%" PRId64 " %" PRId64 " %" PRId64 "\n", run->earliest, run->latest, run->bytes);
	fflush(stdout);
	_Exit(0); /* without waiting for the consumer's threads */
}

#endif
