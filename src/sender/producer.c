#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "port/atomics.h"

#include "sender/call.h"
#include "sender/client.h"
#include "sender/producer.h"
#include "settings/kafka_options.h"
#include "server/packing.h"

#define METADATA_TIMEOUT_MS 1000
#define INIT_TIMEOUT_MS 10000

struct Producer
{
	Client *client;
	void (*report)(Parcel *parcel);
	bool may_hurry; /* the user has not chosen a linger */
	int transaction_timeout_ms;
	char step_error[512];
};

struct ProducerTopic
{
	Producer *producer;
	rd_kafka_topic_t *handle;
	pg_atomic_uint32 partition_count; /* set by the partitioner, on any thread */
};

/*
 * The linger lets a burst of records leave as one batch, and producer_hurry() cuts it short. The
 * size limit is high so that each topic's own limit decides.
 */
static const char *const defaults[] = {"linger.ms",
									   "5",
									   "message.max.bytes",
									   "67108864",
									   "queue.buffering.max.messages",
									   "10000000",
									   "queue.buffering.max.kbytes",
									   "2097151",
									   "retry.backoff.ms",
									   "20",
									   "topic.metadata.refresh.fast.interval.ms",
									   "50",
									   NULL};

static int wakeup_pipe[2] = {-1, -1};

int
producer_descriptor(void)
{
	if (wakeup_pipe[0] < 0 &&
		(pipe(wakeup_pipe) != 0 || fcntl(wakeup_pipe[0], F_SETFL, O_NONBLOCK) != 0 ||
		 fcntl(wakeup_pipe[1], F_SETFL, O_NONBLOCK) != 0))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
				errmsg("could not make a pipe: %m"));
	return wakeup_pipe[0];
}

void
producer_clear_descriptor(void)
{
	char bytes[256];

	while (read(wakeup_pipe[0], bytes, sizeof(bytes)) == sizeof(bytes))
		continue;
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
			return OUTCOME_NO_TOPIC;
		case RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION:
			return OUTCOME_NO_PARTITION;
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

static void
on_report(rd_kafka_t *handle, const rd_kafka_message_t *message, void *opaque)
{
	Client *client = opaque;
	Parcel *parcel = message->_private;

	call_enter_callback();
	parcel->outcome = outcome_of(message->err);

	/* From 2.4 on, a batch with several bad records tells their reasons only as text. */
	if (message->err == RD_KAFKA_RESP_ERR_INVALID_RECORD &&
		strncmp(rd_kafka_message_errstr(message), "Timestamp ", strlen("Timestamp ")) == 0)
		parcel->outcome = OUTCOME_BAD_TIMESTAMP;
	parcel->partition = message->partition;
	parcel->offset = message->offset;
	if (message->err)
		parcel->reason = rd_kafka_err2str(message->err);
	else
		client_note_contact(client);
	((Producer *) client->owner)->report(parcel);
	call_leave_callback();
}

/*
 * A keyless record's partition must be the same on every attempt, or after a fault it could land
 * behind a later one. Its place in the WAL decides, 64 kB at a time so that batches stay large.
 */
static int32
choose_partition(const Parcel *parcel, int32 count)
{
	const Bytes *key = &parcel->record.key;

	if (!key->data)
		return (int32) ((parcel->id.row_lsn >> 16) % (uint64) count);
	return rd_kafka_msg_partitioner_murmur2(NULL, key->data, key->length, count, NULL, NULL);
}

static int32_t
on_partition(const rd_kafka_topic_t *handle, const void *key, size_t length, int32_t count,
			 void *topic, void *parcel)
{
	pg_atomic_write_u32(&((ProducerTopic *) topic)->partition_count, (uint32) count);
	return choose_partition(parcel, count);
}

static int
number_property(const Client *client, const char *name)
{
	char value[32];
	size_t size = sizeof(value);

	rd_kafka_conf_get(rd_kafka_conf(client->handle), name, value, &size);
	return atoi(value);
}

Producer *
producer_open(const ProducerConfig *settings)
{
	rd_kafka_conf_t *config;
	Producer *producer;
	Client *client;

	producer_descriptor();
	config = client_configure(settings->brokers, settings->options, defaults);
	client_set(config, "enable.idempotence", "true");
	client_set(config, "acks", "all");
	client_set(config, "message.timeout.ms", "0");
	client_set(config, "enable.gapless.guarantee", settings->gapless ? "true" : "false");
	client_set(config, "sticky.partitioning.linger.ms", "0");
	client_set(config, "statistics.interval.ms", "1000");
	client_set(config, "topic.metadata.propagation.max.ms", "2000");
	if (settings->batch_bytes > 0)
		client_set(config, "batch.size", psprintf("%d", settings->batch_bytes));
	if (settings->transactional_id)
		client_set(config, "transactional.id", settings->transactional_id);
	rd_kafka_conf_set_dr_msg_cb(config, on_report);

	client = client_open(RD_KAFKA_PRODUCER, config, settings->options);
	producer = client->owner = MemoryContextAllocZero(client->context, sizeof(Producer));
	producer->client = client;
	producer->report = settings->report;
	producer->transaction_timeout_ms = number_property(client, "transaction.timeout.ms");
	producer->may_hurry = !kafka_options_get(settings->options, "linger.ms");
	rd_kafka_queue_io_event_enable(client->queue, wakeup_pipe[1], "", 1);
	return producer;
}

void
producer_close(Producer *producer)
{
	if (!client_close(producer->client))
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the Kafka producer did not stop in time"));
}

Client *
producer_client(Producer *producer)
{
	return producer->client;
}

void
producer_poll(Producer *producer)
{
	while (rd_kafka_poll(producer->client->handle, 0) > 0)
		continue;
}

ProducerTopic *
producer_topic(Producer *producer, const char *name)
{
	ProducerTopic *topic = MemoryContextAlloc(producer->client->context, sizeof(ProducerTopic));
	rd_kafka_topic_conf_t *config = rd_kafka_default_topic_conf_dup(producer->client->handle);

	topic->producer = producer;
	pg_atomic_init_u32(&topic->partition_count, 0);
	rd_kafka_topic_conf_set_opaque(config, topic);
	rd_kafka_topic_conf_set_partitioner_cb(config, on_partition);
	topic->handle = client_topic(producer->client, name, config);
	return topic;
}

int
producer_partition_count(const ProducerTopic *topic)
{
	return (int) pg_atomic_read_u32(unconstify(pg_atomic_uint32 *, &topic->partition_count));
}

int32
producer_partition_for(const ProducerTopic *topic, const Parcel *parcel)
{
	int count = producer_partition_count(topic);

	if (parcel->record.partition != RECORD_ANY_PARTITION)
		return parcel->record.partition;
	return count <= 1 ? count - 1 : choose_partition(parcel, count);
}

static rd_kafka_headers_t *
make_headers(const Parcel *parcel)
{
	rd_kafka_headers_t *headers = rd_kafka_headers_new(parcel->record.headers.length ? 4 : 1);
	Unpacker packed = unpacker_of(parcel->record.headers);
	char id[EVENT_ID_SIZE];
	Bytes name, value;

	event_id_format(&parcel->id, id);
	rd_kafka_header_add(headers, HEADER_ID, strlen(HEADER_ID), id, EVENT_ID_LENGTH);
	while (unpack_header(&packed, &name, &value))
		rd_kafka_header_add(headers, name.data, (ssize_t) name.length, value.data,
							(ssize_t) value.length);
	return headers;
}

bool
producer_send(ProducerTopic *topic, Parcel *parcel)
{
	const Record *record = &parcel->record;
	rd_kafka_headers_t *headers;
	rd_kafka_resp_err_t error;

	/* It could slip past an abort's purge and into the next transaction. */
	if (call_is_using(topic->producer->client->handle))
	{
		parcel->outcome = OUTCOME_QUEUE_FULL;
		return false;
	}
	headers = make_headers(parcel);
	error = rd_kafka_producev(
		topic->producer->client->handle, RD_KAFKA_V_RKT(topic->handle),
		RD_KAFKA_V_PARTITION(record->partition),
		RD_KAFKA_V_KEY(record->key.data, record->key.length),
		RD_KAFKA_V_VALUE(unconstify(char *, record->value.data), record->value.length),
		RD_KAFKA_V_TIMESTAMP(record->timestamp_ms), RD_KAFKA_V_HEADERS(headers),
		RD_KAFKA_V_OPAQUE(parcel), RD_KAFKA_V_END);
	if (!error)
		return true;
	rd_kafka_headers_destroy(headers);
	parcel->outcome =
		error == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ? OUTCOME_OVER_LIMIT : outcome_of(error);
	parcel->reason = rd_kafka_err2str(error);
	return false;
}

/* The linger is off only while a flush lasts, and a millisecond is the shortest there is. */
void
producer_hurry(Producer *producer)
{
	if (producer->may_hurry)
		rd_kafka_flush(producer->client->handle, 1);
}

void
producer_withdraw(Producer *producer)
{
	rd_kafka_purge(producer->client->handle,
				   RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_NON_BLOCKING);
}

int
producer_count_partitions(ProducerTopic *topic)
{
	const struct rd_kafka_metadata *metadata;
	int count = -1;

	if (rd_kafka_metadata(topic->producer->client->handle, false, topic->handle, &metadata,
						  METADATA_TIMEOUT_MS))
		return -1;
	if (metadata->topic_cnt == 1 &&
		metadata->topics->err == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
		count = 0;
	else if (metadata->topic_cnt == 1 && !metadata->topics->err && metadata->topics->partition_cnt)
		count = metadata->topics->partition_cnt;
	rd_kafka_metadata_destroy(metadata);
	return count;
}

bool
producer_was_answered(Producer *producer)
{
	/* The statistics that tell of a connection come only once a second. */
	char *cluster = rd_kafka_clusterid(producer->client->handle, 0);

	if (cluster)
		rd_kafka_mem_free(producer->client->handle, cluster);
	return cluster || producer->client->any_up;
}

char *
producer_fatal_error(Producer *producer)
{
	char text[512];

	if (!rd_kafka_fatal_error(producer->client->handle, text, sizeof(text)))
		return NULL;
	return kafka_options_redact(producer->client->options, text);
}

char *
producer_outage(Producer *producer, TimestampTz now)
{
	if (!client_is_down(producer->client, now))
		return NULL;
	return psprintf("no Kafka broker can be reached: %s. %s", client_problem(producer->client),
					client_hint(producer->client));
}

char *
producer_last_error(Producer *producer)
{
	return client_problem(producer->client);
}

const BrokerStats *
producer_broker_stats(Producer *producer, int *count)
{
	if (!producer->client->brokers_changed)
		return NULL;
	producer->client->brokers_changed = false;
	*count = producer->client->broker_count;
	return producer->client->brokers;
}

static bool
means_fenced(rd_kafka_resp_err_t code)
{
	return code == RD_KAFKA_RESP_ERR__FENCED || code == RD_KAFKA_RESP_ERR_PRODUCER_FENCED ||
		   code == RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH;
}

bool
producer_is_fenced(Producer *producer)
{
	char text[8];

	return means_fenced(rd_kafka_fatal_error(producer->client->handle, text, sizeof(text)));
}

static Step
step_of(Producer *producer, rd_kafka_error_t *error)
{
	rd_kafka_resp_err_t code;
	bool timed_out;

	if (!error)
		return STEP_DONE;
	code = rd_kafka_error_code(error);
	timed_out = rd_kafka_error_is_retriable(error);
	strlcpy(producer->step_error, rd_kafka_error_string(error), sizeof(producer->step_error));
	rd_kafka_error_destroy(error);
	if (means_fenced(code) || producer_is_fenced(producer))
		return STEP_FENCED;
	if (code == RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED ||
		code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
		code == RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED)
		return STEP_DENIED;
	return timed_out ? STEP_TIMED_OUT : STEP_FAILED;
}

static Step
await_step(Producer *producer, CallFunction function, int timeout_ms, int slice_ms)
{
	rd_kafka_error_t *error;

	if (!call_is_using(producer->client->handle))
	{
		strlcpy(producer->step_error, "no answer", sizeof(producer->step_error));
		call_start(function, producer->client->handle, timeout_ms);
	}
	return call_await(slice_ms, &error) ? step_of(producer, error) : STEP_AGAIN;
}

Step
producer_init_transactions(Producer *producer, int slice_ms)
{
	return await_step(producer, rd_kafka_init_transactions, INIT_TIMEOUT_MS, slice_ms);
}

Step
producer_begin(Producer *producer)
{
	return step_of(producer, rd_kafka_begin_transaction(producer->client->handle));
}

Step
producer_commit(Producer *producer, int slice_ms)
{
	return await_step(producer, rd_kafka_commit_transaction, producer->transaction_timeout_ms,
					  slice_ms);
}

/*
 * An abort purges the queue once and then waits for it to be empty. A batch that was in flight and
 * fails afterwards is queued again, never to be sent, and would hold the abort up until its
 * timeout.
 */
Step
producer_abort(Producer *producer, int slice_ms)
{
	Step step = await_step(producer, rd_kafka_abort_transaction, producer->transaction_timeout_ms,
						   slice_ms);

	if (step == STEP_AGAIN)
		producer_withdraw(producer);
	return step;
}

char *
producer_step_error(Producer *producer)
{
	return kafka_options_redact(producer->client->options, producer->step_error);
}

size_t
producer_batch_bytes(const Producer *producer)
{
	return (size_t) number_property(producer->client, "batch.size");
}

int
producer_transaction_timeout_ms(const Producer *producer)
{
	return producer->transaction_timeout_ms;
}
