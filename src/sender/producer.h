/*
 * An idempotent Kafka producer that never waits for a record.
 */
#ifndef PGLSN_PRODUCER_H
#define PGLSN_PRODUCER_H

#include "server/row.h"
#include "server/shared.h"

typedef struct Producer Producer;
typedef struct ProducerTopic ProducerTopic;

typedef enum Outcome
{
	OUTCOME_OK,
	OUTCOME_QUEUE_FULL,
	OUTCOME_OVER_LIMIT,	   /* larger than message.max.bytes, so never sent */
	OUTCOME_TOO_LARGE,	   /* the broker refused the batch for its size */
	OUTCOME_REJECTED,	   /* the broker refused the batch for a record in it */
	OUTCOME_BAD_TIMESTAMP, /* likewise, for its timestamp */
	OUTCOME_NO_TOPIC,
	OUTCOME_NO_PARTITION,
	OUTCOME_DENIED,
	OUTCOME_WITHDRAWN, /* because of some other record's failure */
	OUTCOME_FAILED
} Outcome;

/* A record on its way. It must stay in place until it is reported or the producer is closed. */
typedef struct Parcel
{
	Record record; /* with its timestamp filled in */
	EventId id;
	Outcome outcome;
	const char *reason; /* static text for an outcome other than OK */
	int32 partition;	/* where it was delivered */
	int64 offset;
} Parcel;

typedef struct ProducerConfig
{
	const char *brokers;
	const List *options;
	const char *transactional_id; /* or NULL */

	/* Whether a failed batch stops the producer, so that nothing later can pass it. */
	bool gapless;
	int batch_bytes; /* 0 for the default */

	/* Called from producer_poll(), inside librdkafka: it must not allocate or raise an error. */
	void (*report)(Parcel *parcel);
} ProducerConfig;

extern Producer *producer_open(const ProducerConfig *config);
extern void producer_close(Producer *producer);

/* Becomes readable when producer_poll() has work. The same for every producer. */
extern int producer_descriptor(void);
extern void producer_clear_descriptor(void);
extern void producer_poll(Producer *producer);

/* Lasts as long as the producer. */
extern ProducerTopic *producer_topic(Producer *producer, const char *name);

/* The number of partitions that the topic was last seen with, or 0. */
extern int producer_partition_count(const ProducerTopic *topic);

/* Where the parcel will go, or -1 if that is not known yet. */
extern int32 producer_partition_for(const ProducerTopic *topic, const Parcel *parcel);

/* True if a report will follow; otherwise the parcel has its outcome. */
extern bool producer_send(ProducerTopic *topic, Parcel *parcel);

/* Has what was sent leave now. It takes reports, and up to a millisecond. */
extern void producer_hurry(Producer *producer);

/* Reports as withdrawn all that has not left yet. */
extern void producer_withdraw(Producer *producer);

/* Asks a broker, briefly waiting: 0 if the topic does not exist, -1 if there is no clear answer. */
extern int producer_count_partitions(ProducerTopic *topic);

/* How far a record's timestamp may be from a broker's clock. */
typedef struct TimestampLimits
{
	int64 before_ms;
	int64 after_ms;
} TimestampLimits;

#define LIMIT_UNKNOWN (-1)

/* Asks a broker, briefly waiting. */
extern TimestampLimits producer_timestamp_limits(Producer *producer, const char *name);

extern bool producer_was_answered(Producer *producer);

/* Why the producer can send no more, or NULL. */
extern char *producer_fatal_error(Producer *producer);

/* Why no broker is in reach, with a hint, or NULL if one is. */
extern char *producer_outage(Producer *producer, TimestampTz now);
extern char *producer_last_error(Producer *producer);

/* NULL unless there are new figures. */
extern const BrokerStats *producer_broker_stats(Producer *producer, int *count);

typedef enum Step
{
	STEP_DONE,
	STEP_AGAIN,		/* not finished in the slice; make the same call again, and no other step */
	STEP_TIMED_OUT, /* with its outcome unknown */
	STEP_FENCED,
	STEP_DENIED,
	STEP_FAILED
} Step;

/* Kafka's transactions. After a failure, producer_step_error() tells why. */
extern Step producer_init_transactions(Producer *producer, int slice_ms);
extern Step producer_begin(Producer *producer);
extern Step producer_commit(Producer *producer, int slice_ms);
extern Step producer_abort(Producer *producer, int slice_ms);
extern char *producer_step_error(Producer *producer);
extern bool producer_is_fenced(Producer *producer);

/* As librdkafka has them, whoever set them. */
extern size_t producer_batch_bytes(const Producer *producer);
extern int producer_transaction_timeout_ms(const Producer *producer);

/* For the other files in this folder. */
extern struct Client *producer_client(Producer *producer);

#endif
