/*
 * The properties of each kind of producer, and the translation of librdkafka's errors into
 * outcomes. Opening, closing, flushing and the steps of transactions block, so each runs on another
 * thread.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>

#include "common/unpacker.h"
#include "sender/async_call.h"
#include "sender/kafka/client.h"
#include "sender/kafka/producer.h"
#include "sender/login/sasl.h"
#include "sender/memory.h"

#define DEFAULT_REFRESH_US SECONDS(300)
#define MOST_SPARE_HEADERS 8192
#define FIRST_VERSION_TO_RETRY_INVALID_MSG 0x02040000

struct Producer
{
	const Config *config;
	ProducerKind kind;
	AsyncCall call; /* opens it, and then takes the steps of transactions */
	bool open;
	Failure failure;
	Client *client;
	rd_kafka_event_t *reports; /* being read */
	rd_kafka_event_t *spent;   /* the last that was read */
	bool lacks_offsets;		   /* the batch of `reports` */
	char fatal_error[512];

	/*
	 * A list of headers takes three allocations, and most have only the id. So such lists are taken
	 * back from reported messages, and get another id.
	 */
	rd_kafka_headers_t *spare_headers[MOST_SPARE_HEADERS];
	size_t spare_count;

	/*
	 * librdkafka ignores linger.ms only while a flush lasts, and a flush blocks. So
	 * producer_hurry() wakes a thread that does nothing but flush.
	 */
	bool hurries;
	pthread_t flusher;
	sem_t flush_wanted;
	atomic_bool closing;

	Step step;
	int step_timeout_ms;
	StepResult step_result;
	char step_error[512];
	bool denied;
};

/*
 * The linger lets a batch of records leave as one batch, and producer_hurry() cuts it short. The
 * size limit is high so that each topic's own limit decides.
 */
/* clang-format off */
static const char *const defaults[] = {
	"linger.ms", "2",
	"message.max.bytes", "67108864",
	"queue.buffering.max.messages", "10000000",
	"queue.buffering.max.kbytes", "2097151",
	"retry.backoff.ms", "20",
	"topic.metadata.refresh.fast.interval.ms", "50",
	NULL};

#define FOR_EVERY_KIND \
	"acks", "all", \
	"message.timeout.ms", "0", \
	"sticky.partitioning.linger.ms", "0", \
	"topic.metadata.propagation.max.ms", "2000"

static const char *const fixed_for_gapless[] = {
	FOR_EVERY_KIND,
	"enable.idempotence", "true",
	"enable.gapless.guarantee", "true",
	NULL};

static const char *const fixed_for_watched[] = {
	FOR_EVERY_KIND,
	"enable.idempotence", "true",
	"enable.gapless.guarantee", "true",
	"statistics.interval.ms", "1000",
	NULL};

static const char *const fixed_for_plain[] = {
	FOR_EVERY_KIND,
	"enable.idempotence", "false",
	"retries", "0",
	"linger.ms", "0",
	NULL};

static Client *
open_kind(const Config *config, ProducerKind kind, Failure *failure)
{
	/*
	 * From 2.4 on, librdkafka retries a batch that a broker calls invalid. A transaction may give
	 * up, since any failure aborts it. A gapless producer may not, for that leaves a gap.
	 */
	bool gives_up = rd_kafka_version() >= FIRST_VERSION_TO_RETRY_INVALID_MSG;
	const char *const fixed_for_transactional[] = {
		FOR_EVERY_KIND,
		"enable.idempotence", "true",
		"transactional.id", config->transactional_id,
		"retries", gives_up ? "10" : "2147483647",
		"statistics.interval.ms", "1000",
		NULL};
	const char *const *const fixed[] = {
		[PRODUCER_GAPLESS] = fixed_for_gapless,
		[PRODUCER_WATCHED] = fixed_for_watched,
		[PRODUCER_PLAIN] = fixed_for_plain,
		[PRODUCER_TRANSACTIONAL] = fixed_for_transactional};

	return client_open(RD_KAFKA_PRODUCER, config, defaults, fixed[kind], failure);
}
/* clang-format on */

const char *
producer_library_version(void)
{
	return rd_kafka_version_str();
}

void
producer_set_environment(const Config *config)
{
	for (const Property *variable = config->environment; variable->name; variable++)
		setenv(variable->name, variable->value, true);
}

static int64_t
number_in(const rd_kafka_conf_t *properties, const char *name)
{
	char value[32] = "";
	size_t size = sizeof(value);

	rd_kafka_conf_get(properties, name, value, &size);
	return strtoll(value, NULL, 10);
}

bool
producer_read_config(Config *config, Failure *failure)
{
	rd_kafka_conf_t *properties =
		sasl_prepare(config, failure)
			? client_configure(config, defaults, fixed_for_gapless, failure)
			: NULL;
	char codec[16] = "";
	size_t size = sizeof(codec);

	if (!properties)
		return false;
	rd_kafka_conf_get(properties, "compression.codec", codec, &size);
	config->compresses = strcmp(codec, "none") != 0;
	config->most_record_bytes = (size_t) number_in(properties, "message.max.bytes");
	config->batch_bytes =
		MIN((size_t) number_in(properties, "batch.size"), config->most_record_bytes);
	config->linger_us = MILLISECONDS(number_in(properties, "linger.ms"));
	config->transaction_timeout_us = MILLISECONDS(number_in(properties, "transaction.timeout.ms"));
	config->refresh_us = MILLISECONDS(number_in(properties, "topic.metadata.refresh.interval.ms"));
	if (config->refresh_us <= 0)
		config->refresh_us = DEFAULT_REFRESH_US;
	rd_kafka_conf_destroy(properties);
	return true;
}

static void *
flush_on_demand(void *argument)
{
	Producer *producer = argument;

	while (!atomic_load(&producer->closing))
		if (sem_wait(&producer->flush_wanted) == 0)
		{
			while (sem_trywait(&producer->flush_wanted) == 0)
				continue;
			rd_kafka_flush(producer->client->handle, 1);
		}
	return NULL;
}

static void
open_client(void *argument)
{
	Producer *producer = argument;
	const Config *config = producer->config;

	producer->client = open_kind(config, producer->kind, &producer->failure);
	if (!producer->client)
		return;
	rd_kafka_queue_io_event_enable(producer->client->queue, async_call_pipe_for_writing(), "", 1);
	producer->hurries = producer->kind != PRODUCER_PLAIN && !config_option(config, "linger.ms");
	sem_init(&producer->flush_wanted, 0, 0);
	if (producer->hurries && pthread_create(&producer->flusher, NULL, flush_on_demand, producer))
		memory_exhausted();
}

Producer *
producer_open(const Config *config, ProducerKind kind)
{
	Producer *producer = memory_zeroed(1, sizeof(Producer));

	producer->config = config;
	producer->kind = kind;
	async_call_start(&producer->call, open_client, producer);
	return producer;
}

bool
producer_is_open(Producer *producer, Failure *failure)
{
	if (!producer->open && async_call_ends(&producer->call) &&
		!(producer->open = producer->client != NULL) && !failure_is_set(failure))
		*failure = producer->failure;
	return producer->open;
}

static void *
close_client(void *argument)
{
	Producer *producer = argument;

	atomic_store(&producer->closing, true);
	sem_post(&producer->flush_wanted);
	if (producer->hurries)
		pthread_join(producer->flusher, NULL);
	sem_destroy(&producer->flush_wanted);
	if (producer->reports)
		rd_kafka_event_destroy(producer->reports);
	producer_tidy(producer);
	producer_shed_memory(producer);
	client_close(producer->client);
	free(producer);
	return NULL;
}

void
producer_close(Producer *producer)
{
	async_call_send_off(close_client, producer);
}

static Outcome
outcome_of(rd_kafka_resp_err_t error)
{
	switch (error)
	{
		case RD_KAFKA_RESP_ERR_NO_ERROR:
			return OUTCOME_OK;
		case RD_KAFKA_RESP_ERR__QUEUE_FULL:
			return OUTCOME_QUEUE_FULL;
		case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
		case RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE:
			return OUTCOME_TOO_LARGE;
#if RD_KAFKA_VERSION >= 0x02040000
		case RD_KAFKA_RESP_ERR__INVALID_DIFFERENT_RECORD:
#endif
		case RD_KAFKA_RESP_ERR_INVALID_RECORD:
		case RD_KAFKA_RESP_ERR_INVALID_MSG:
		case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION:
			return OUTCOME_REJECTED;
		case RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP:
			return OUTCOME_BAD_TIMESTAMP;
		case RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC:
		case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART:
		case RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION:
		case RD_KAFKA_RESP_ERR__DESTROY: /* its partition went with the topic */
			return OUTCOME_NO_TOPIC;
		case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
			return OUTCOME_DENIED;
		case RD_KAFKA_RESP_ERR__PURGE_QUEUE:
		case RD_KAFKA_RESP_ERR__PURGE_INFLIGHT:
		case RD_KAFKA_RESP_ERR__FATAL:
		case RD_KAFKA_RESP_ERR__STATE:
			return OUTCOME_WITHDRAWN;
		default:
			return OUTCOME_FAILED;
	}
}

static ProduceMessage *
take_report(Producer *producer, const rd_kafka_message_t *report)
{
	ProduceMessage *message = report->_private;

	if (producer->spare_count < MOST_SPARE_HEADERS && message->headers.length == 0 &&
		!rd_kafka_message_detach_headers((rd_kafka_message_t *) report,
										 &producer->spare_headers[producer->spare_count]))
		producer->spare_count++;
	message->outcome = outcome_of(report->err);

	/* From 2.4 on, a batch with several bad records tells their reasons only as text. */
	if (report->err == RD_KAFKA_RESP_ERR_INVALID_RECORD &&
		strncmp(rd_kafka_message_errstr(report), "Timestamp ", strlen("Timestamp ")) == 0)
		message->outcome = OUTCOME_BAD_TIMESTAMP;
	if (report->err)
		message->reason = rd_kafka_err2str(report->err);
	else
		client_note_contact(producer->client);

	/*
	 * librdkafka numbers a batch's messages from its first offset on, even where a broker has told
	 * none, as for a repeat. The first is then negative, and the others mean nothing.
	 */
	producer->lacks_offsets |= report->offset < 0;
	message->offset = producer->lacks_offsets ? OFFSET_UNKNOWN : report->offset;
	return message;
}

void
producer_tidy(Producer *producer)
{
	if (producer->spent)
		rd_kafka_event_destroy(producer->spent);
	producer->spent = NULL;
}

void
producer_shed_memory(Producer *producer)
{
	while (producer->spare_count > 0)
		rd_kafka_headers_destroy(producer->spare_headers[--producer->spare_count]);
}

ProduceMessage *
producer_poll(Producer *producer)
{
	while (producer->open &&
		   (producer->reports || (producer->reports = client_poll(producer->client, 0))))
	{
		const rd_kafka_message_t *report = rd_kafka_event_message_next(producer->reports);

		if (report)
			return take_report(producer, report);
		producer_tidy(producer);
		producer->spent = producer->reports;
		producer->reports = NULL;
		producer->lacks_offsets = false;
	}
	return NULL;
}

ProducerTopic *
producer_topic(Producer *producer, const char *name, Failure *failure)
{
	return (ProducerTopic *) client_topic(producer->client, name, failure);
}

int32_t
producer_partition_for_key(Bytes key, int32_t count)
{
	return rd_kafka_msg_partitioner_murmur2(NULL, key.data, key.length, count, NULL, NULL);
}

static rd_kafka_headers_t *
make_headers(Producer *producer, const ProduceMessage *message)
{
	rd_kafka_headers_t *headers;
	Unpacker packed = unpacker_of(message->headers);
	char id[EVENT_ID_SIZE];
	Bytes name, value;

	if (message->headers.length == 0 && producer->spare_count > 0)
		rd_kafka_header_remove(headers = producer->spare_headers[--producer->spare_count],
							   HEADER_ID);
	else
		headers = rd_kafka_headers_new(message->headers.length ? 4 : 1);
	event_id_format(&message->id, id);
	rd_kafka_header_add(headers, HEADER_ID, strlen(HEADER_ID), id, EVENT_ID_LENGTH);
	while (unpack_header(&packed, &name, &value))
		rd_kafka_header_add(headers, name.data, (ssize_t) name.length, value.data,
							(ssize_t) value.length);
	return headers;
}

bool
producer_send(Producer *producer, ProducerTopic *topic, ProduceMessage *message)
{
	rd_kafka_headers_t *headers = make_headers(producer, message);
	rd_kafka_resp_err_t error =
		rd_kafka_producev(producer->client->handle, RD_KAFKA_V_RKT((rd_kafka_topic_t *) topic),
						  RD_KAFKA_V_PARTITION(message->partition),
						  RD_KAFKA_V_KEY(message->key.data, message->key.length),
						  RD_KAFKA_V_VALUE((char *) message->value.data, message->value.length),
						  RD_KAFKA_V_TIMESTAMP(message->timestamp_ms), RD_KAFKA_V_HEADERS(headers),
						  RD_KAFKA_V_OPAQUE(message), RD_KAFKA_V_END);

	if (!error)
		return true;
	rd_kafka_headers_destroy(headers);
	if (error == RD_KAFKA_RESP_ERR__QUEUE_FULL && producer->spent)
	{
		producer_tidy(producer);
		return producer_send(producer, topic, message);
	}
	message->outcome =
		error == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ? OUTCOME_OVER_LIMIT : outcome_of(error);
	message->reason = rd_kafka_err2str(error);
	return false;
}

void
producer_hurry(Producer *producer)
{
	if (producer->hurries)
		sem_post(&producer->flush_wanted);
}

void
producer_withdraw(Producer *producer, bool unanswered)
{
	rd_kafka_purge(producer->client->handle, RD_KAFKA_PURGE_F_QUEUE |
												 RD_KAFKA_PURGE_F_NON_BLOCKING |
												 (unanswered ? RD_KAFKA_PURGE_F_INFLIGHT : 0));
}

bool
producer_was_answered(Producer *producer)
{
	/* The statistics that tell of a connection come only once a second. */
	char *cluster = producer->open ? rd_kafka_clusterid(producer->client->handle, 0) : NULL;

	if (cluster)
		rd_kafka_mem_free(producer->client->handle, cluster);
	return cluster || (producer->open && producer->client->any_up);
}

static rd_kafka_resp_err_t
fatal_code(Producer *producer)
{
	return producer->open ? rd_kafka_fatal_error(producer->client->handle, producer->fatal_error,
												 sizeof(producer->fatal_error))
						  : RD_KAFKA_RESP_ERR_NO_ERROR;
}

const char *
producer_fatal_error(Producer *producer)
{
	return fatal_code(producer) ? producer->fatal_error : NULL;
}

bool
producer_is_fenced(Producer *producer)
{
	rd_kafka_resp_err_t code = fatal_code(producer);

	return code == RD_KAFKA_RESP_ERR__FENCED || code == RD_KAFKA_RESP_ERR_PRODUCER_FENCED ||
		   code == RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH;
}

const char *
producer_outage_hint(Producer *producer, Instant now)
{
	return producer->open && client_is_down(producer->client, now) ? client_hint(producer->client)
																   : NULL;
}

const char *
producer_last_error(Producer *producer)
{
	return producer->open ? client_problem(producer->client) : "no answer";
}

const BrokerStats *
producer_broker_stats(Producer *producer, int *count)
{
	if (!producer->open || !producer->client->brokers_changed)
		return NULL;
	producer->client->brokers_changed = false;
	*count = producer->client->broker_count;
	return producer->client->brokers;
}

/*
 * Whether the open transaction was refused a topic. librdkafka has no call to ask that. But trying
 * to begin another changes nothing, and fails with the error that spoilt this one.
 */
static bool
is_denied(rd_kafka_t *handle)
{
	rd_kafka_error_t *error = rd_kafka_begin_transaction(handle);
	bool denied = rd_kafka_error_code(error) == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;

	rd_kafka_error_destroy(error);
	return denied;
}

static void
take_step(void *argument)
{
	static rd_kafka_error_t *(*const calls[])(rd_kafka_t *,
											  int) = {[STEP_INIT] = rd_kafka_init_transactions,
													  [STEP_COMMIT] = rd_kafka_commit_transaction,
													  [STEP_ABORT] = rd_kafka_abort_transaction};
	Producer *producer = argument;
	rd_kafka_t *handle = producer->client->handle;
	rd_kafka_error_t *error;

	producer->denied = producer->step == STEP_ABORT && is_denied(handle);
	error = calls[producer->step](handle, producer->step_timeout_ms);
	producer->step_result = STEP_DONE;
	if (!error && !(error = rd_kafka_begin_transaction(handle)))
		return;
	producer->step_result = rd_kafka_error_is_retriable(error) ? STEP_TIMED_OUT : STEP_FAILED;
	snprintf(producer->step_error, sizeof(producer->step_error), "%s",
			 rd_kafka_error_string(error));
	rd_kafka_error_destroy(error);
}

void
producer_start_step(Producer *producer, Step step, int64_t timeout_us)
{
	producer->step = step;
	producer->step_timeout_ms = (int) (timeout_us / 1000);
	async_call_start(&producer->call, take_step, producer);
}

StepResult
producer_step_result(Producer *producer)
{
	return producer->call.started && !async_call_ends(&producer->call) ? STEP_RUNNING
																	   : producer->step_result;
}

const char *
producer_step_error(const Producer *producer)
{
	return producer->step_error;
}

bool
producer_was_denied(const Producer *producer)
{
	return producer->denied;
}
