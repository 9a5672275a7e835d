/*
 * Checks that Kafka holds exactly the events of one outbox run, in order and byte for byte.
 *
 * usage: verify BROKERS PLAN-FILE EVENTS ROWS WRITERS PARTITIONS OFFSET...
 *
 * The WRITERS took turns at transactions of ROWS events, and each committed its own in order. There
 * is an OFFSET for each partition of each topic: where the run starts.
 */
#include "plan.h"
#include "read_back.h"

#define FIRST_OFFSET 7 /* in argv */

typedef struct Check
{
	Plan plan;
	int64_t events;
	int rows;
	int writers;
	int64_t *least;			/* by place and writer: the least that the next number may be */
	int place_of_key[KEYS]; /* plus one; 0 until the key is seen */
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
	const Plan *plan = &check->plan;
	const char *value = message->payload;
	int64_t number;

	if (message->len != plan_value_size(plan) || message->key_len != KEY_SIZE ||
		memcmp(value, plan->head, plan->head_size) != 0)
		return -1;
	number = number_at(value + plan->head_size, DIGITS);
	if (number < 0 || number >= check->events ||
		number_at(message->key, KEY_SIZE) != number % KEYS ||
		memcmp(value + plan->head_size + DIGITS, plan_tail(plan, number), plan->tail_size) != 0)
		return -1;
	return number;
}

/*
 * A writer's numbers rise within a partition, and a key has only one partition. So no event can be
 * counted twice, and the right number of records means that each event came once.
 */
static void
check_record(void *state, const rd_kafka_message_t *message, int topic, int place)
{
	Check *check = state;
	int64_t number = event_of(check, message);
	int64_t *least;
	int *place_of_key;

	if (number < 0)
		errx(1, "topic %d has a record of %zu bytes that is no event: %.*s...", topic, message->len,
			 (int) (message->len < 60 ? message->len : 60), (const char *) message->payload);
	least = &check->least[place * check->writers + number / check->rows % check->writers];
	place_of_key = &check->place_of_key[number % KEYS];
	if (number < *least)
		errx(1, "event %" PRId64 " follows event %" PRId64, number, *least - 1);
	if (check->plan.topic_of_key[number % KEYS] != topic ||
		(*place_of_key && *place_of_key != place + 1))
		errx(1, "event %" PRId64 " is in partition %d of topic %d", number, message->partition,
			 topic);
	*place_of_key = place + 1;
	*least = number + 1;
}

int
main(int argc, char **argv)
{
	static Check check;
	ReadBack run = {.stem = check.plan.stem, .check = check_record, .state = &check};

	if (argc <= FIRST_OFFSET)
		errx(2, "usage: verify BROKERS PLAN-FILE EVENTS ROWS WRITERS PARTITIONS OFFSET...");
	plan_read(&check.plan, argv[2]);
	check.events = atoll(argv[3]);
	check.rows = atoi(argv[4]);
	check.writers = atoi(argv[5]);
	run.partitions = atoi(argv[6]);
	run.places = argc - FIRST_OFFSET;
	run.offsets = argv + FIRST_OFFSET;
	check.least = allocate(run.places * check.writers, sizeof(int64_t));
	read_back(&run, argv[1], check.events);
}
