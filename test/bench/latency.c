/*
 * Sends 200-byte events at a steady rate, and times each until a consumer has it.
 *
 * usage: latency BROKERS TOPIC RATE EVENTS [CONNINFO]
 *
 * With CONNINFO each event is a transaction on queue.events, stamped by the server just before it
 * commits; without, it goes straight to Kafka. TOPIC must be empty. Sending never waits for an
 * answer, so a stall cannot hide the events that it delays. Prints each event's stamp and latency,
 * in microseconds, and fails unless all arrive once and in order.
 */
#include "common.h"

#include <libpq-fe.h>
#include <poll.h>
#include <pthread.h>

#define EVENT_SIZE 200
#define PADDING 150
#define SILENCE_MS 60000

static const char *const INSERT =
	"INSERT INTO queue.events (topic, payload) VALUES ($1, ('{\"n\":\"' || lpad($2, 10, '0') || "
	"'\",\"at\":' || (extract(epoch FROM clock_timestamp()) * 1000000)::int8 || "
	"',\"pad\":\"' || repeat('x', $3) || '\" }')::json)";

static const char *brokers;
static const char *topic;
static int rate;
static int events;

static void
wait_for_turn(int event)
{
	static int64_t start;
	int64_t due;
	struct timespec until;

	if (event == 0)
		start = now_us();
	due = start + event * INT64_C(1000000) / rate;
	until = (struct timespec){.tv_sec = due / 1000000, .tv_nsec = due % 1000000 * 1000};
	clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &until, NULL);
}

static void *
send_to_kafka(void *unused)
{
	rd_kafka_t *producer = open_producer(brokers);
	rd_kafka_queue_t *reports = rd_kafka_queue_get_main(producer);
	char padding[PADDING + 1] = {0};
	char value[2 * EVENT_SIZE];

	memset(padding, 'x', PADDING);
	for (int event = 0; event < events; event++)
	{
		wait_for_turn(event);
		produce(producer, topic, value,
				snprintf(value, sizeof(value),
						 "{\"n\":\"%010d\",\"at\":%" PRId64 ",\"pad\":\"%s\" }", event, now_us(),
						 padding));
		while (take_report(reports, 0))
			;
	}
	return unused;
}

/* Reads the answers that have come, and returns how many transactions they end. */
static int
take_results(PGconn *connection, int pending)
{
	int ended = 0;

	if (!PQconsumeInput(connection))
		errx(1, "%s", PQerrorMessage(connection));
	while (ended < pending && !PQisBusy(connection))
	{
		PGresult *result = PQgetResult(connection);

		if (result && PQresultStatus(result) == PGRES_FATAL_ERROR)
			errx(1, "%s", PQresultErrorMessage(result));
		ended += result && PQresultStatus(result) == PGRES_PIPELINE_SYNC;
		PQclear(result);
	}
	return ended;
}

static void *
send_to_postgres(void *conninfo)
{
	PGconn *connection = PQconnectdb(conninfo);
	char number[16];
	char padding[16];
	const char *parameters[] = {topic, number, padding};
	int pending = 0;

	if (PQresultStatus(PQprepare(connection, "", INSERT, 0, NULL)) != PGRES_COMMAND_OK ||
		!PQenterPipelineMode(connection))
		errx(1, "%s", PQerrorMessage(connection));
	snprintf(padding, sizeof(padding), "%d", PADDING);
	for (int event = 0; event < events; event++)
	{
		snprintf(number, sizeof(number), "%d", event);
		wait_for_turn(event);
		if (!PQsendQueryPrepared(connection, "", 3, parameters, NULL, NULL, 0) ||
			!PQpipelineSync(connection))
			errx(1, "%s", PQerrorMessage(connection));
		pending++;
		pending -= take_results(connection, pending);
	}
	/* The server stops working through its queue if nobody reads its answers. */
	while (pending > 0)
	{
		poll(&(struct pollfd){.fd = PQsocket(connection), .events = POLLIN}, 1, -1);
		pending -= take_results(connection, pending);
	}
	return NULL;
}

/* The next record, or the end of the partition. */
static rd_kafka_message_t *
next_message(rd_kafka_topic_t *source)
{
	rd_kafka_message_t *message = rd_kafka_consume(source, 0, SILENCE_MS);

	if (!message)
		errx(1, "nothing more came from %s", topic);
	if (message->err && message->err != RD_KAFKA_RESP_ERR__PARTITION_EOF)
		errx(1, "%s: %s", topic, rd_kafka_message_errstr(message));
	return message;
}

static int64_t
read_stamp(const rd_kafka_message_t *message, int event)
{
	char value[EVENT_SIZE + 1] = {0};
	int number;
	int64_t stamp;

	if (message->len != EVENT_SIZE)
		errx(1, "event %d has %zu bytes", event, message->len);
	memcpy(value, message->payload, EVENT_SIZE);
	if (sscanf(value, "{\"n\":\"%d\",\"at\":%" SCNd64, &number, &stamp) != 2 || number != event)
		errx(1, "%s came in the place of event %d", value, event);
	return stamp;
}

int
main(int argc, char **argv)
{
	static const char *const properties[] = {"enable.partition.eof", "true", "socket.nagle.disable",
											 "true", NULL};
	rd_kafka_topic_t *source;
	pthread_t sender;
	int64_t *stamps;
	int64_t *arrivals;

	if (argc != 5 && argc != 6)
		errx(2, "usage: latency BROKERS TOPIC RATE EVENTS [CONNINFO]");
	brokers = argv[1];
	topic = argv[2];
	rate = atoi(argv[3]);
	events = atoi(argv[4]);
	stamps = calloc(events, sizeof(int64_t));
	arrivals = calloc(events, sizeof(int64_t));

	source = rd_kafka_topic_new(open_client(RD_KAFKA_CONSUMER, brokers, properties), topic, NULL);
	if (rd_kafka_consume_start(source, 0, 0))
		errx(1, "%s: %s", topic, rd_kafka_err2str(rd_kafka_last_error()));
	if (!next_message(source)->err)
		errx(1, "%s is not empty", topic);

	pthread_create(&sender, NULL, argc == 6 ? send_to_postgres : send_to_kafka, argv[5]);
	for (int event = 0; event < events;)
	{
		rd_kafka_message_t *message = next_message(source);

		if (!message->err)
		{
			arrivals[event] = now_us();
			stamps[event] = read_stamp(message, event);
			event++;
		}
		rd_kafka_message_destroy(message);
	}
	for (int event = 0; event < events; event++)
		printf("%" PRId64 " %" PRId64 "\n", stamps[event], arrivals[event] - stamps[event]);
	fflush(stdout);
	_Exit(0); /* without waiting for the clients' threads */
}
