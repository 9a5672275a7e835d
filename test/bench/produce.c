/*
 * Produces one run's records straight from memory, which no relay on librdkafka can beat.
 *
 * usage: produce BROKERS EVENTS TAIL-FILE WARM-UP-TOPIC
 *
 * The records are those that verify.c expects in bench.0, each with a header as long as pglsn-id.
 * Prints when the first was handed over, and the CPU time from then on, in microseconds.
 */
#include "common.h"

#define TOPIC "bench.0"
#define ID "00000000-0000000000000000-0000000000000000-0000"

static int64_t
cpu_us(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return used.tv_sec * INT64_C(1000000) + used.tv_nsec / 1000;
}

static char *
make_values(int events, const char *tail, size_t size)
{
	char *values = malloc(events * size + 1);

	if (!values)
		err(1, "%d values", events);
	for (int event = 0; event < events; event++)
		sprintf(values + event * size, HEAD "%0*d%s", DIGITS, event, tail);
	return values;
}

int
main(int argc, char **argv)
{
	static const char *const properties[] = {
		"enable.idempotence",	"true", "linger.ms", "5", "partitioner", "murmur2_random",
		"socket.nagle.disable", "true", NULL};
	static char keys[KEYS][KEY_SIZE + 1];
	const struct rd_kafka_metadata *metadata;
	rd_kafka_queue_t *reports;
	rd_kafka_topic_t *topic;
	rd_kafka_t *producer;
	int64_t start, cpu;
	char *tail, *values;
	size_t size;
	int events;

	if (argc != 5)
		errx(2, "usage: produce BROKERS EVENTS TAIL-FILE WARM-UP-TOPIC");
	events = atoi(argv[2]);
	tail = read_line(argv[3]);
	size = HEAD_SIZE + strlen(tail);
	values = make_values(events, tail, size);
	for (int key = 0; key < KEYS; key++)
		sprintf(keys[key], "%0*d", KEY_SIZE, key);
	producer = open_client(RD_KAFKA_PRODUCER, argv[1], properties);
	reports = rd_kafka_queue_get_main(producer);
	topic = rd_kafka_topic_new(producer, TOPIC, NULL);
	if (rd_kafka_metadata(producer, 0, topic, &metadata, 60000))
		errx(1, "no metadata for " TOPIC);
	produce(producer, argv[4], values, size);
	while (!take_report(reports, 1000))
		;

	start = now_us();
	cpu = cpu_us();
	for (int event = 0; event < events;)
	{
		rd_kafka_resp_err_t error = rd_kafka_producev(
			producer, RD_KAFKA_V_RKT(topic), RD_KAFKA_V_KEY(keys[event % KEYS], KEY_SIZE),
			RD_KAFKA_V_VALUE(values + event * size, size),
			RD_KAFKA_V_HEADER("pglsn-id", ID, sizeof(ID) - 1), RD_KAFKA_V_END);

		if (error && error != RD_KAFKA_RESP_ERR__QUEUE_FULL)
			errx(1, "cannot produce: %s", rd_kafka_err2str(error));
		if (error || ++event % 1000 == 0)
			while (take_report(reports, error ? 1 : 0))
				error = RD_KAFKA_RESP_ERR_NO_ERROR;
	}
	while (rd_kafka_outq_len(producer) > 0)
		take_report(reports, 1);
	printf("%" PRId64 " %" PRId64 "\n", start, cpu_us() - cpu);
	fflush(stdout);
	_Exit(0); /* without waiting for the producer's threads */
}
