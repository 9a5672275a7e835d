/*
 * A model of librdkafka and a cluster, behind the headers through which the sender's decisions
 * reach Kafka. It batches, delays and fails at random, in each way that the real ones can.
 *
 * Topics are named by one digit; any other is missing until it is created, and keeps no log. An
 * event's number is its row LSN divided by MODEL_LSN_STEP.
 */
#ifndef PGLSN_MODEL_KAFKA_H
#define PGLSN_MODEL_KAFKA_H

#include "sender/session.h"

#define MODEL_TOPICS 5
#define MODEL_PARTITIONS 3 /* a topic has up to this many, unless a test gives it more */
#define MODEL_MOST_PARTITIONS 100
#define MODEL_LSN_STEP 20000
#define MODEL_LOG_SIZE 20000
#define MODEL_SCHEMA_ID 7
#define MODEL_MOST_CREATED 512

typedef struct ModelTopic
{
	int partitions;
	bool missing;
	bool being_made;
	bool not_creatable;
	bool hidden; /* no right to describe it */
	bool read_only;
	bool limits_hidden;
	bool needs_key;
	size_t batch_bytes;
	int64_t before_ms;
	bool leaderless[MODEL_MOST_PARTITIONS];
	int64_t starts[MODEL_MOST_PARTITIONS];
	int64_t ends[MODEL_MOST_PARTITIONS];
} ModelTopic;

typedef struct ModelEntry
{
	int topic;
	int partition;
	int event;
} ModelEntry;

typedef struct ModelController
{
	bool hangs;
	bool refuses_others; /* than the topics with a digit */
	bool has_rival;		 /* who creates each of those just before us */

	bool busy;
	bool has_client;
	int asked; /* topics */
	int created;
	char names[MODEL_MOST_CREATED][16];
} ModelController;

typedef struct ModelKafka
{
	ModelController controller;
	ModelTopic topics[MODEL_TOPICS];
	bool down;
	int swallows;  /* so many records are acknowledged, without an offset, and never written */
	int withdraws; /* so many records are written, and yet reported as withdrawn */
	bool clings;   /* librdkafka has lost track of its records, so a purge returns none */
	bool registry_is_slow;
	int fault_odds; /* one request in so many goes wrong; 0 for none */
	int64_t wall_ms;

	ModelEntry log[MODEL_LOG_SIZE]; /* what a consumer can read, in order */
	int log_length;
	char position[64];
	int producers_opened;
	int refusals;
	int looks;
} ModelKafka;

extern ModelKafka model;

extern void model_reset(uint64_t seed);
extern uint64_t model_random(uint64_t bound);
extern bool model_goes_wrong(void);

/* NULL unless the name is one of the digits. */
extern ModelTopic *model_topic(const char *name);
extern bool model_has_created(const char *name);

/* Deletes a topic and its offsets. It is missing until `missing` is cleared. */
extern void model_delete_topic(int number);

/* Lets Kafka do a little. */
extern void model_step(void);

/* What a record takes of a batch, and a batch of itself. */
extern size_t model_record_bytes(size_t key, size_t value);
#define MODEL_BATCH_OVERHEAD 61

/* A RECORD that carries its bytes, which last until the next call. */
extern Message model_record_message(const RecordMessage *message);

/* As when the process dies: what was on the wire may still arrive. Frees the session. */
extern void model_kill(Session *session);

extern void model_free_subjects(Topic *topic);

#endif
