/*
 * A Kafka producer, none of whose calls waits. This and the other headers of sender/kafka/ that
 * start an AsyncCall are all that sender/dispatch/ knows of Kafka, so the unit tests put a model
 * behind them.
 */
#ifndef PGLSN_SENDER_KAFKA_PRODUCER_H
#define PGLSN_SENDER_KAFKA_PRODUCER_H

#include "sender/config.h"

typedef struct Producer Producer;
typedef struct ProducerTopic ProducerTopic;

typedef enum ProducerKind
{
	/* Idempotent. A batch that fails ends it, so that no later one can pass. */
	PRODUCER_GAPLESS,
	PRODUCER_WATCHED, /* the same, and it has figures for producer_broker_stats() */

	/* It outlives a failure and never retries: for one record at a time in each partition. */
	PRODUCER_PLAIN,
	PRODUCER_TRANSACTIONAL
} ProducerKind;

/*
 * What became of a record. If a partition's records fail in several ways, the greatest value is the
 * one that recovery acts on.
 */
typedef enum Outcome
{
	OUTCOME_OK,
	OUTCOME_QUEUE_FULL,
	OUTCOME_OVER_LIMIT, /* larger than message.max.bytes, so never sent */
	OUTCOME_WITHDRAWN,	/* because of some other record's failure */
	OUTCOME_FAILED,
	OUTCOME_NO_TOPIC, /* or no such partition */
	OUTCOME_DENIED,
	OUTCOME_TOO_LARGE,	  /* the broker refused the batch for its size */
	OUTCOME_REJECTED,	  /* the broker refused the batch for a record in it */
	OUTCOME_BAD_TIMESTAMP /* likewise, for its timestamp */
} Outcome;

/* A record on its way. It and its bytes stay in place until it is reported. */
typedef struct ProduceMessage
{
	EventId id;
	Bytes key;
	Bytes value;
	Bytes headers;
	int64_t timestamp_ms;
	int32_t partition;

	Outcome outcome;
	const char *reason; /* static text for an outcome other than OK */
	int64_t offset;		/* for OK: where it went, or OFFSET_UNKNOWN */
} ProduceMessage;

extern const char *producer_library_version(void);

/* Gives the libraries the variables that they read. Call it before any thread is started. */
extern void producer_set_environment(const Config *config);

/*
 * Checks the options, prepares the login, and fills in the part of the configuration that comes
 * from librdkafka. Call it before any thread is started.
 */
extern bool producer_read_config(Config *config, Failure *failure);

/* Until producer_is_open(), only producer_poll() and the calls that ask about it may be made. */
extern Producer *producer_open(const Config *config, ProducerKind kind);
extern bool producer_is_open(Producer *producer, Failure *failure);

/* It must be open, with every message reported. */
extern void producer_close(Producer *producer);

/* The next message that has its outcome, or NULL. Each that was taken comes back once. */
extern ProduceMessage *producer_poll(Producer *producer);

/*
 * Frees what the reported messages took. That is slow, so call it after sending the next batches.
 */
extern void producer_tidy(Producer *producer);

/* Frees what it keeps for later messages. */
extern void producer_shed_memory(Producer *producer);

/* Lasts as long as the producer. NULL on a failure. */
extern ProducerTopic *producer_topic(Producer *producer, const char *name, Failure *failure);

/* The partition that the Java client gives a key. */
extern int32_t producer_partition_for_key(Bytes key, int32_t count);

/* True if it was taken; otherwise it has its outcome. */
extern bool producer_send(Producer *producer, ProducerTopic *topic, ProduceMessage *message);

/* Has what was sent leave now, without waiting for linger.ms. */
extern void producer_hurry(Producer *producer);

/*
 * Gives up the records that have not left yet, and with `unanswered` those on the wire too. Each is
 * then reported as OUTCOME_WITHDRAWN.
 */
extern void producer_withdraw(Producer *producer, bool unanswered);

extern bool producer_was_answered(Producer *producer);

/* Why the producer can send no more, or NULL. */
extern const char *producer_fatal_error(Producer *producer);
extern bool producer_is_fenced(Producer *producer);

/* What to do about it if no broker is in reach, or NULL. */
extern const char *producer_outage_hint(Producer *producer, Instant now);
extern const char *producer_last_error(Producer *producer);

/* NULL unless there are new figures. */
extern const BrokerStats *producer_broker_stats(Producer *producer, int *count);

/*
 * The blocking calls of a transactional producer. Each step ends by beginning the next transaction,
 * which costs nothing until it holds a record.
 */
typedef enum Step
{
	STEP_INIT,
	STEP_COMMIT,
	STEP_ABORT
} Step;

typedef enum StepResult
{
	STEP_RUNNING,
	STEP_DONE,
	STEP_TIMED_OUT, /* with its outcome unknown */
	STEP_FAILED
} StepResult;

/* Nothing may be sent until the step has ended. After a failure, producer_step_error() says why. */
extern void producer_start_step(Producer *producer, Step step, int64_t timeout_us);
extern StepResult producer_step_result(Producer *producer);
extern const char *producer_step_error(const Producer *producer);

/* After an abort: whether the transaction had been refused a topic. */
extern bool producer_was_denied(const Producer *producer);

#endif
