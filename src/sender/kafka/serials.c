#include "sender/kafka/client.h"
#include "sender/async_call.h"
#include "sender/memory.h"
#include "sender/kafka/position_topic.h"
#include "sender/kafka/serials.h"

#define ATTEMPT_MS 1000
#define RETRY_MS 100

/* For how long the brokers may be silent, and the topic may fail while they answer. */
#define PATIENCE_US SECONDS(10)

static struct
{
	AsyncCall errand;
	const Config *config;
	Client *producer;
	rd_kafka_topic_t *topic;
} serials;

static bool
open_producer(Failure *failure)
{
	/* clang-format off */
	static const char *const fixed[] = {
		"acks", "all",
		"enable.idempotence", "false",
		"linger.ms", "0",
		"message.timeout.ms", "5000",
		"retry.backoff.ms", "50",
		"topic.metadata.refresh.fast.interval.ms", "50",
		"allow.auto.create.topics", "false",
		NULL};
	/* clang-format on */

	if (!serials.producer)
		serials.producer =
			client_open(RD_KAFKA_PRODUCER, serials.config,
						client_configure(serials.config, NULL, fixed, failure), failure);
	return serials.producer != NULL;
}

static void *
close_client(void *client)
{
	client_close(client);
	return NULL;
}

/* A producer remembers for long that a topic was missing or forbidden. */
static void
close_producer(void)
{
	async_call_send_off(close_client, serials.producer);
	serials.producer = NULL;
	serials.topic = NULL;
}

static bool
brokers_answer(Failure *failure)
{
	Client *client = serials.producer;
	Instant deadline = clock_now() + PATIENCE_US;
	const struct rd_kafka_metadata *metadata;

	while (rd_kafka_metadata(client->handle, false, NULL, &metadata, ATTEMPT_MS))
	{
		client_poll(client, 10);
		if (client_is_down(client, clock_now()) || clock_now() > deadline)
			return failure_set(failure, FAILURE_KAFKA, client_hint(client),
							   "no Kafka broker can be reached: %s", client_problem(client));
	}
	rd_kafka_metadata_destroy(metadata);
	client_poll(client, 0);
	client_note_contact(client);
	return true;
}

/* message.timeout.ms sees to it that a report comes. */
static rd_kafka_resp_err_t
produce(const SerialCall *call)
{
	rd_kafka_event_t *report;
	rd_kafka_resp_err_t error;

	if (rd_kafka_produce(serials.topic, 0, RD_KAFKA_MSG_F_COPY, call->value, strlen(call->value),
						 call->key, strlen(call->key), NULL) != 0)
		return rd_kafka_last_error();
	while (!(report = client_poll(serials.producer, ATTEMPT_MS)))
		continue;
	error = rd_kafka_event_message_next(report)->err;
	rd_kafka_event_destroy(report);
	return error;
}

/* These two return whether Kafka has refused, so that another try is of no use. */
static bool
try_to_write(SerialCall *call, Failure *failure)
{
	const char *name = serials.config->position_topic;
	rd_kafka_resp_err_t error;

	if (!serials.topic && !(serials.topic = client_topic(serials.producer, name, failure)))
		return true;
	if (!(error = produce(call)))
		return false;
	failure_set(failure, FAILURE_KAFKA, NULL, "could not write to position topic \"%s\": %s", name,
				rd_kafka_err2str(error));
	close_producer();
	return error == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
}

static bool
try_to_read(SerialCall *call, Failure *failure)
{
	PositionRead read = {.through = -1};

	positions_read_plain(serials.config, call->key, &read);
	*failure = read.failure;
	if (failure_is_set(failure))
		free(read.value);
	else
		call->value = read.value;
	return read.refused;
}

/* A failure is put down to the topic only if the brokers have answered before and after it. */
static void
run(void *argument)
{
	SerialCall *call = argument;
	Instant deadline = INSTANT_NEVER;
	Failure last = {0};

	call->outcome = SERIAL_NO_BROKER;
	while (open_producer(&call->failure) && brokers_answer(&call->failure))
	{
		bool is_final = clock_now() > deadline;

		if (!is_final)
		{
			if (failure_is_set(&last))
				client_poll(serials.producer, RETRY_MS);
			deadline = MIN(deadline, clock_now() + PATIENCE_US);
			last = (Failure){0};
			is_final = (call->value ? try_to_write : try_to_read)(call, &last);
		}
		if (is_final || !failure_is_set(&last))
		{
			call->outcome = failure_is_set(&last) ? SERIAL_NO_TOPIC : SERIAL_DONE;
			call->failure = last;
			return;
		}
	}
}

void
serials_start(const Config *config, SerialCall *call)
{
	serials.config = config;
	async_call_start(&serials.errand, run, call);
}

bool
serials_end(SerialCall *call)
{
	return async_call_ends(&serials.errand);
}
