/*
 * Checks that Kafka holds exactly the events of one run, in order and byte for byte.
 *
 * usage: verify BROKERS EVENTS TAIL-FILE OFFSET...
 *
 * There is an OFFSET for each of the topics bench.0, bench.1 and on: where the run starts in its
 * only partition. Event n is in topic n modulo their number. Its value is {"n":" and n in ten
 * digits, then the content of TAIL-FILE. Prints the latest record's timestamp, in milliseconds.
 */
#include "common.h"

#define HEAD "{\"n\":\""
#define DIGITS 10
#define HEAD_SIZE (sizeof(HEAD) - 1 + DIGITS)
#define SILENCE_US 60000000
#define TOPIC_STEM "bench."

typedef struct Check
{
	int64_t events;
	int topics;
	int64_t *next; /* for each topic, the number that it owes */
	bool *finished;
	int unfinished;
	char *tail;
	size_t tail_size;
	int64_t latest;
} Check;

static bool
is_event(const Check *check, const rd_kafka_message_t *message, int64_t number)
{
	const char *value = message->payload;

	if (message->len != HEAD_SIZE + check->tail_size || memcmp(value, HEAD, strlen(HEAD)) != 0)
		return false;
	for (int i = 1; i <= DIGITS; i++, number /= 10)
		if (value[HEAD_SIZE - i] != '0' + number % 10)
			return false;
	return memcmp(value + HEAD_SIZE, check->tail, check->tail_size) == 0;
}

static void
check_message(rd_kafka_message_t *message, void *argument)
{
	Check *check = argument;
	const char *name = rd_kafka_topic_name(message->rkt);
	int topic = atoi(name + strlen(TOPIC_STEM));
	int64_t owed = check->next[topic];
	int64_t timestamp;

	if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF)
	{
		if (owed < check->events)
			errx(1, "%s ends before event %" PRId64, name, owed);
		check->unfinished -= !check->finished[topic];
		check->finished[topic] = true;
		return;
	}
	if (message->err)
		errx(1, "%s: %s", name, rd_kafka_message_errstr(message));
	if (owed >= check->events || !is_event(check, message, owed))
		errx(1, "%s has %zu bytes, %.*s..., in the place of event %" PRId64 " of %" PRId64, name,
			 message->len, (int) (message->len < 40 ? message->len : 40),
			 (const char *) message->payload, owed, check->events);
	check->next[topic] += check->topics;
	if ((timestamp = rd_kafka_message_timestamp(message, NULL)) > check->latest)
		check->latest = timestamp;
}

static void
read_tail(Check *check, const char *path)
{
	FILE *file = fopen(path, "r");
	size_t capacity = 0;
	ssize_t size = file ? getline(&check->tail, &capacity, file) : -1;

	if (size < 0)
		err(1, "%s", path);
	check->tail_size = size;
	fclose(file);
}

int
main(int argc, char **argv)
{
	/* A full queue would make the consumer pause for a second. */
	static const char *const properties[] = {"enable.partition.eof",
											 "true",
											 "isolation.level",
											 "read_committed",
											 "fetch.wait.max.ms",
											 "10",
											 "max.partition.fetch.bytes",
											 "8388608",
											 "queued.min.messages",
											 "2000000",
											 "queued.max.messages.kbytes",
											 "1000000",
											 NULL};
	Check check = {0};
	rd_kafka_t *consumer;
	rd_kafka_queue_t *queue;
	int64_t heard = now_us();

	if (argc < 5)
		errx(2, "usage: verify BROKERS EVENTS TAIL-FILE OFFSET...");
	check.events = atoll(argv[2]);
	read_tail(&check, argv[3]);
	check.topics = check.unfinished = argc - 4;
	check.next = calloc(check.topics, sizeof(int64_t));
	check.finished = calloc(check.topics, sizeof(bool));

	consumer = open_client(RD_KAFKA_CONSUMER, argv[1], properties);
	queue = rd_kafka_queue_new(consumer);
	for (int i = 0; i < check.topics; i++)
	{
		char name[32];

		snprintf(name, sizeof(name), TOPIC_STEM "%d", i);
		check.next[i] = i;
		if (rd_kafka_consume_start_queue(rd_kafka_topic_new(consumer, name, NULL), 0,
										 atoll(argv[4 + i]), queue))
			errx(1, "%s: %s", name, rd_kafka_err2str(rd_kafka_last_error()));
	}
	while (check.unfinished > 0)
	{
		if (rd_kafka_consume_callback_queue(queue, 100, check_message, &check) > 0)
			heard = now_us();
		else if (now_us() - heard > SILENCE_US)
			errx(1, "%d topics were not read to their end", check.unfinished);
	}
	printf("%" PRId64 "\n", check.latest);
	fflush(stdout);
	_Exit(0); /* without waiting for the consumer's threads */
}
