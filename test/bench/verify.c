/*
 * Checks that Kafka holds exactly the events of one run, in order and byte for byte.
 *
 * usage: verify BROKERS EVENTS TAIL-FILE PARTITIONS OFFSET...
 *
 * There is an OFFSET for each partition of the topics bench.0, bench.1 and on: where the run
 * starts. Event n is in topic n modulo their number, which must divide KEYS, and all events of a
 * key are in one partition. Prints the latest record's timestamp, in milliseconds.
 */
#include "common.h"

#define SILENCE_US 60000000
#define JSONB_HEAD "{\"n\": \"" /* goes with a tail that has jsonb's spaces too */
#define TOPIC_STEM "bench."

typedef struct Partition
{
	int64_t least; /* that the next event's number may be */
	bool finished;
} Partition;

typedef struct Check
{
	int64_t events;
	int64_t seen;
	int topics;
	int partitions; /* of each */
	Partition *places;
	const Partition *place_of_key[KEYS];
	int unfinished;
	char *tail;
	size_t tail_size;
	int64_t latest;
} Check;

static int64_t
number_at(const char *text, int digits)
{
	int64_t number = 0;

	for (int i = 0; i < digits; i++)
		if (text[i] < '0' || text[i] > '9')
			return -1;
		else
			number = number * 10 + text[i] - '0';
	return number;
}

/* The event's number, or -1 if the record is no event. */
static int64_t
event_of(const Check *check, const rd_kafka_message_t *message)
{
	const char *value = message->payload;
	const char *head = check->tail[2] == ' ' ? JSONB_HEAD : HEAD;
	size_t head_size = strlen(head) + DIGITS;
	int64_t number;

	if (message->len != head_size + check->tail_size || message->key_len != KEY_SIZE ||
		memcmp(value, head, strlen(head)) != 0 ||
		memcmp(value + head_size, check->tail, check->tail_size) != 0)
		return -1;
	number = number_at(value + strlen(head), DIGITS);
	return number < check->events && number_at(message->key, KEY_SIZE) == number % KEYS ? number
																						: -1;
}

/* Numbers rise within a partition and a key has only one, so no event can be counted twice. */
static void
check_message(rd_kafka_message_t *message, void *argument)
{
	Check *check = argument;
	const char *name = rd_kafka_topic_name(message->rkt);
	int topic = atoi(name + strlen(TOPIC_STEM));
	Partition *place = &check->places[topic * check->partitions + message->partition];
	int64_t number, timestamp;

	if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF)
	{
		check->unfinished -= !place->finished;
		place->finished = true;
		return;
	}
	if (message->err)
		errx(1, "%s: %s", name, rd_kafka_message_errstr(message));
	number = event_of(check, message);
	if (number < place->least || number % check->topics != topic ||
		(check->place_of_key[number % KEYS] && check->place_of_key[number % KEYS] != place))
		errx(1, "partition %d of %s has %zu bytes, %.*s..., after event %" PRId64,
			 message->partition, name, message->len, (int) (message->len < 40 ? message->len : 40),
			 (const char *) message->payload, place->least - 1);
	check->place_of_key[number % KEYS] = place;
	place->least = number + 1;
	check->seen++;
	if ((timestamp = rd_kafka_message_timestamp(message, NULL)) > check->latest)
		check->latest = timestamp;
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

	if (argc < 6)
		errx(2, "usage: verify BROKERS EVENTS TAIL-FILE PARTITIONS OFFSET...");
	check.events = atoll(argv[2]);
	check.tail = read_line(argv[3]);
	check.tail_size = strlen(check.tail);
	check.partitions = atoi(argv[4]);
	check.unfinished = argc - 5;
	check.topics = check.unfinished / check.partitions;
	check.places = calloc(check.unfinished, sizeof(Partition));

	consumer = open_client(RD_KAFKA_CONSUMER, argv[1], properties);
	queue = rd_kafka_queue_new(consumer);
	for (int i = 0; i < check.unfinished; i++)
	{
		char name[32];

		snprintf(name, sizeof(name), TOPIC_STEM "%d", i / check.partitions);
		if (rd_kafka_consume_start_queue(rd_kafka_topic_new(consumer, name, NULL),
										 i % check.partitions, atoll(argv[5 + i]), queue))
			errx(1, "%s: %s", name, rd_kafka_err2str(rd_kafka_last_error()));
	}
	while (check.unfinished > 0)
	{
		if (rd_kafka_consume_callback_queue(queue, 100, check_message, &check) > 0)
			heard = now_us();
		else if (now_us() - heard > SILENCE_US)
			errx(1, "%d partitions were not read to their end", check.unfinished);
	}
	if (check.seen != check.events)
		errx(1, "Kafka has %" PRId64 " of %" PRId64 " events", check.seen, check.events);
	printf("%" PRId64 "\n", check.latest);
	fflush(stdout);
	_Exit(0); /* without waiting for the consumer's threads */
}
