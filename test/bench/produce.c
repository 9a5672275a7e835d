/*
 * Produces a plan's events straight from memory, which no relay on librdkafka can beat.
 *
 * usage: produce BROKERS PLAN-FILE TOPICS WINDOW [PROPERTY VALUE]...
 *
 * For each number on its input, it produces that many events, with at most WINDOW unacknowledged,
 * and prints the number once all are acknowledged. Each has a header as long as pglsn-id.
 */
#include "plan.h"

#define ID "00000000-0000000000000000-0000000000000000-0000"
#define EVENTS_BETWEEN_POLLS 1000

typedef struct Producer
{
	Plan plan;
	char keys[KEYS][KEY_SIZE + 1];
	rd_kafka_t *client;
	rd_kafka_queue_t *reports;
	rd_kafka_topic_t **topics;
	/* librdkafka does not copy a value, so a buffer is free again only after its report. */
	char **free_values;
	int free_count;
	int window;
} Producer;

static void
make_values(Producer *producer)
{
	const Plan *plan = &producer->plan;
	char *value = allocate(producer->window, plan_value_size(plan));

	producer->free_values = allocate(producer->window, sizeof(char *));
	for (; producer->free_count < producer->window; value += plan_value_size(plan))
	{
		memcpy(value, plan->head, plan->head_size);
		memcpy(value + plan->head_size + DIGITS, plan_tail(plan, 0), plan->tail_size);
		producer->free_values[producer->free_count++] = value;
	}
}

static void
take_reports(Producer *producer, int timeout_ms)
{
	rd_kafka_event_t *event;

	for (; (event = rd_kafka_queue_poll(producer->reports, timeout_ms)); timeout_ms = 0)
	{
		const rd_kafka_message_t *message;

		if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_ERROR)
			errx(1, "%s", rd_kafka_event_error_string(event));
		while ((message = rd_kafka_event_message_next(event)))
		{
			if (message->err)
				errx(1, "delivery failed: %s", rd_kafka_message_errstr(message));
			producer->free_values[producer->free_count++] = message->payload;
		}
		rd_kafka_event_destroy(event);
	}
}

static void
produce_event(Producer *producer, int event)
{
	const Plan *plan = &producer->plan;
	char *value = producer->free_values[--producer->free_count];
	rd_kafka_resp_err_t error;

	for (int digit = DIGITS - 1, rest = event; digit >= 0; digit--, rest /= 10)
		value[plan->head_size + digit] = '0' + rest % 10;
	if (plan->tail_count > 1)
		memcpy(value + plan->head_size + DIGITS, plan_tail(plan, event), plan->tail_size);
	error = rd_kafka_producev(producer->client,
							  RD_KAFKA_V_RKT(producer->topics[plan->topic_of_key[event % KEYS]]),
							  RD_KAFKA_V_KEY(producer->keys[event % KEYS], KEY_SIZE),
							  RD_KAFKA_V_VALUE(value, plan_value_size(plan)),
							  RD_KAFKA_V_HEADER("pglsn-id", ID, sizeof(ID) - 1), RD_KAFKA_V_END);
	if (error)
		errx(1, "cannot produce: %s", rd_kafka_err2str(error));
}

static void
produce_events(Producer *producer, int events)
{
	for (int event = 0; event < events; event++)
	{
		if (event % EVENTS_BETWEEN_POLLS == 0)
			take_reports(producer, 0);
		while (producer->free_count == 0)
			take_reports(producer, 1000);
		produce_event(producer, event);
	}
	while (producer->free_count < producer->window)
	{
		/* A flush ends the linger, and has to be brief because it takes no reports. */
		rd_kafka_flush(producer->client, 1);
		take_reports(producer, 0);
	}
}

int
main(int argc, char **argv)
{
	static Producer producer;
	int events;

	if (argc < 5 || argc % 2 == 0)
		errx(2, "usage: produce BROKERS PLAN-FILE TOPICS WINDOW [PROPERTY VALUE]...");
	plan_read(&producer.plan, argv[2]);
	for (int key = 0; key < KEYS; key++)
		sprintf(producer.keys[key], "%0*d", KEY_SIZE, key);
	producer.window = atoi(argv[4]);
	make_values(&producer);
	producer.client = open_client(RD_KAFKA_PRODUCER, argv[1], (const char *const *) argv + 5);
	producer.reports = rd_kafka_queue_get_main(producer.client);
	producer.topics = open_topics(producer.client, producer.plan.stem, atoi(argv[3]));

	while (scanf("%d", &events) == 1)
	{
		produce_events(&producer, events);
		printf("%d\n", events);
		fflush(stdout);
	}
	_Exit(0); /* without waiting for the producer's threads */
}
