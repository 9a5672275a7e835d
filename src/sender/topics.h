/*
 * A queue for each topic, and the rule for when its first event may be handed to the producer.
 *
 * Idempotence keeps a partition's batches in order only once the broker knows the producer there.
 * Until then it accepts any batch, even one that follows a batch it refused. So the first event for
 * a partition, or the first in a while, travels alone, and so does each event of a topic whose
 * partitions are still unknown. A topic that is held up does not hold up the others.
 *
 * librdkafka sends nothing more to a partition that has five records in flight, and its thread
 * spins for as long as others wait. So they wait here, and go in bursts of one batch for each
 * partition.
 */
#ifndef PGLSN_TOPICS_H
#define PGLSN_TOPICS_H

#include "utils/hsearch.h"

#include "relay/report.h"

typedef struct Lane
{
	int in_flight;
	bool exclusive; /* the event in flight travels alone */
	TimestampTz delivered_at;
	size_t bytes; /* sent in this burst */
} Lane;

typedef struct Topic
{
	char name[TOPIC_MAX_LENGTH + 1];
	ProducerTopic *handle;
	EventQueue queue;
	struct Topic *next_waiting;
	bool waiting; /* on Topics.waiting */
	int in_flight;
	size_t batch_bytes; /* for each lane in this burst; 0 while the last one is in flight */
	bool scouting;		/* the event in flight has no lane */
	int lane_count;
	Lane *lanes;
	int partitions_seen;
	Tally tally;
	bool has_own_timestamps; /* some event has had one */
	TimestampLimits limits;
	TimestampTz limits_at;

	/* While Kafka will not take its first event */
	TimestampTz retry_at;
	Outcome obstacle;
	TimestampTz obstacle_since;
	int counted_partitions; /* a broker's word, or -1 */
	TimestampTz counted_at;
} Topic;

typedef struct Topics
{
	MemoryContext context;
	HTAB *table;
	Topic *last_found;
	Topic *waiting; /* every topic with a queue, and some that had one */
} Topics;

extern void topics_init(Topics *topics);
extern Topic *topics_find(Topics *topics, Bytes name);
extern void topics_enqueue(Topics *topics, Event *event, bool at_front);

/* Empties the queues and forgets what is in flight, and with `handles` the producer too. */
extern void topics_reset(Topics *topics, bool handles);

/* Call before a run of sends. */
extern void topics_start_burst(Topic *topic, size_t batch_bytes);

/*
 * Whether the topic's first event may be sent now; if so, sets its lane. With `careful`, every
 * event travels alone.
 */
extern bool topics_may_send(Topics *topics, Topic *topic, bool careful, TimestampTz now);
extern void topics_note_sent(Topic *topic);
extern void topics_note_report(Event *event, TimestampTz now);

/* Whether the first event's topic or partition is missing, and has been waited for long enough. */
extern bool topics_is_beyond_hope(Topic *topic, TimestampTz now);

/* The earliest event that Kafka has no place for, and that in words; NULL if there is none. */
extern const Event *topics_first_obstructed(const Topics *topics);
extern char *topics_trouble(const Topics *topics, const Event *oldest);

#endif
