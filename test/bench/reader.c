/*
 * An external reader of a replication slot.
 *
 * usage: reader CONNINFO START_REPLICATION-COMMAND END-TOPIC [BROKERS]
 *
 * Without brokers it discards rows, and so shows the most that the output plugin can give. At each
 * row for END-TOPIC it prints the number of rows since the last one, and the time. With brokers it
 * relays wal2json's rows and awaits each acknowledgement before it reads on.
 */
#include "common.h"

#include <libpq-fe.h>
#include <poll.h>
#include <unistd.h>

#define XLOG_DATA_HEADER 25
#define WAL2JSON_INSERT "{\"action\":\"I\""
/* The row that ends a run is shorter than this, and no other row is. */
#define END_ROW_MAX 300
/* A Unix socket is full after some 200 rows, and one of TCP holds thousands. */
#define NAP_US 200
#define TCP_NAP_US 2000

static const char *end_topic;
static rd_kafka_t *producer;
static rd_kafka_queue_t *reports;

static bool
is_insert(const char *message)
{
	return message[0] == 'I' || strncmp(message, WAL2JSON_INSERT, strlen(WAL2JSON_INSERT)) == 0;
}

/* Unescapes in place the next string after prefix. The workloads escape only quotes. */
static char *
take_string(char **cursor, const char *prefix)
{
	char *start = strstr(*cursor, prefix);
	char *from;
	char *to;

	if (!start)
		errx(1, "no %s in %s", prefix, *cursor);
	start += strlen(prefix);
	for (from = to = start; *from != '"'; *to++ = *from++)
		if (*from == '\\')
			from++;
	*to = '\0';
	*cursor = from + 1;
	return start;
}

static void
relay_row(char *row)
{
	char *topic = take_string(&row, "\"name\":\"topic\",\"value\":\"");
	char *payload = take_string(&row, "\"name\":\"payload\",\"value\":\"");
	char *key = take_string(&row, "\"name\":\"key\",\"value\":\"");

	produce_keyed(producer, topic, key, payload, strlen(payload));
	while (!take_report(reports, 1000))
		;
}

static void
count_row(const char *row, size_t size)
{
	static int64_t rows;

	if (size < END_ROW_MAX && memmem(row, size, end_topic, strlen(end_topic)))
	{
		printf("%" PRId64 " %" PRId64 "\n", rows, now_us());
		fflush(stdout);
		rows = 0;
	}
	else
		rows++;
}

/* Handles the messages that libpq holds; false if it has none. */
static bool
handle_messages(PGconn *connection)
{
	bool any = false;
	char *buffer;
	int size;

	while ((size = PQgetCopyData(connection, &buffer, true)) > 0)
	{
		if (buffer[0] == 'w' && is_insert(buffer + XLOG_DATA_HEADER))
		{
			if (producer)
				relay_row(buffer + XLOG_DATA_HEADER);
			else
				count_row(buffer + XLOG_DATA_HEADER, size - XLOG_DATA_HEADER);
		}
		PQfreemem(buffer);
		any = true;
	}
	if (size < 0)
		errx(1, "the stream ended: %s", PQresultErrorMessage(PQgetResult(connection)));
	return any;
}

int
main(int argc, char **argv)
{
	PGconn *connection;
	struct pollfd input = {.events = POLLIN};
	bool busy = false;

	if (argc != 4 && argc != 5)
		errx(2, "usage: reader CONNINFO COMMAND END-TOPIC [BROKERS]");
	end_topic = argv[3];
	if (argc == 5)
	{
		producer = open_producer(argv[4]);
		reports = rd_kafka_queue_get_main(producer);
	}
	connection = PQconnectdb(argv[1]);
	if (PQstatus(connection) != CONNECTION_OK ||
		PQresultStatus(PQexec(connection, argv[2])) != PGRES_COPY_BOTH)
		errx(1, "%s", PQerrorMessage(connection));
	input.fd = PQsocket(connection);

	for (;;)
	{
		/* A reader that sleeps in poll() makes the walsender pay for a wake-up at every row. */
		if (busy && poll(&input, 1, 0) == 0)
			usleep(PQhost(connection)[0] == '/' ? NAP_US : TCP_NAP_US);
		else if (!busy)
			poll(&input, 1, -1);
		if (!PQconsumeInput(connection))
			errx(1, "%s", PQerrorMessage(connection));
		busy = handle_messages(connection);
	}
}
