/*
 * The records that the sender holds, by topic and partition.
 *
 * A record is *held* from its arrival until it is answered. It is *admitted* when it may go on: at
 * once, or with exactly_once when its commit joins a Kafka transaction. An admitted record is on
 * exactly one of these lists, each in the order of arrival:
 *
 *   Topic.unserialized   it, or an earlier record of its topic, lacks a schema's id
 *   Topic.unplaced       no broker has yet told of its topic, or of the partition that it names
 *   Partition.records    it is *placed*: first those in flight, then those from `unsent` on
 *
 * A topic's state is what the last lookup said:
 *
 *   UNKNOWN -> READY      a lookup found it
 *   any     -> MISSING    a lookup did not, or was not sure
 *   any     -> DENIED     a lookup was not allowed
 *   READY   -> UNKNOWN    a producer found it gone, or it has fewer partitions than it had
 *
 * A topic that holds records is *busy*. An *idle* one is forgotten after a while, so that a mistake
 * which names many topics does not cost memory for ever.
 */
#ifndef PGLSN_SENDER_DISPATCH_TOPICS_H
#define PGLSN_SENDER_DISPATCH_TOPICS_H

#include "sender/dispatch/pool.h"
#include "sender/kafka/lookup.h"
#include "sender/registry/avro_encode.h"
#include "sender/registry/registry.h"

#define MOST_IN_FLIGHT 5 /* see sender/dispatch/batches.h */
#define WINDOW_UNLIMITED UINT32_MAX

/* For how long after a failure a topic keeps off the main producer; see sender/dispatch/pool.h. */
#define TROUBLED_US SECONDS(600)

typedef struct Partition Partition;
typedef struct Topic Topic;
typedef struct WatchedTopic WatchedTopic; /* see sender/dispatch/watch.h */

/* Confluent's wire format puts this in front of a key or value: a zero, and the schema's id. */
#define SCHEMA_PREFIX_BYTES 5

/*
 * What the registry has said of a subject's latest schema, or of one of the relay's own under it.
 */
typedef struct Subject
{
	struct Subject *next;
	uint32_t own_schema; /* its number, or 0 for the latest */
	bool is_json_schema;
	bool is_key; /* of <topic>-key */
	Bytes given; /* its name; null for the topic's */

	bool is_known;
	bool was_known; /* one of the relay's own schemas then keeps its id */
	RulePlace rule;
	uint32_t id;
	AvroSchema *avro;		  /* if it is the latest, and Avro */
	AvroIgnored *ignored;	  /* NULL until a record's format ignores unknown members */
	Instant answered_at;	  /* with a schema */
	uint64_t before_sequence; /* that answer is newer than the records below this sequence */

	Instant stale_since; /* when a record first waited for a newer answer, or 0 */
	bool is_asked;
	Instant asked_at;
	Instant retry_at;
	int failures; /* in a row */
	char *problem;
	bool is_refusal; /* `problem` is the registry's refusal, and not an outage */
} Subject;

/*
 * What the serializer needs for a record. Its key and value each have room for the prefix in front.
 */
typedef struct Unserialized
{
	Serialization serialization;
	uint32_t key_schema;
	uint32_t value_schema;
	Bytes subject;
	uint64_t tried_before; /* the Subject.before_sequence of a schema that it did not fit, or 0 */
} Unserialized;

typedef struct HeldRecord
{
	ProduceMessage message;
	ChainLink link;
	Topic *topic;
	Partition *partition; /* NULL unless it is placed */
	uint64_t sequence;	  /* in the order of arrival, which is that of the stream */
	uint32_t ticket;
	int32_t wanted_partition;
	int64_t commit_time_ms;
	Outcome refusal; /* what a broker said when it travelled alone; it awaits its verdict */
	Unserialized *unserialized; /* NULL once it is as Kafka gets it */
	char *encoded;				/* its value, if that has outgrown its place */
	bool is_queued_unserialized;
	bool has_copy; /* of its bytes, behind it */
	bool own_timestamp;
	bool restamped; /* it was last sent with the time of sending */
	bool in_flight;
	bool skipped; /* by a person, while in flight: it is rejected unless it gets through */
} HeldRecord;

/* What the failed records of a partition have told, until the last one in flight is back. */
typedef struct Setback
{
	Outcome outcome; /* the most telling one; OK if there is no setback */
	HeldRecord *first;
	uint32_t count;
	size_t bytes;
	bool any_own_timestamp;
	bool any_commit_time;
} Setback;

struct Partition
{
	ChainLink runnable_link;
	Topic *topic;
	int32_t number;
	Chain records;		/* in order */
	HeldRecord *unsent; /* the first of them that is not in flight */

	uint32_t in_flight;
	PoolMember *via;
	bool alone; /* nothing may join the record in flight */
	ChainLink turn_link;
	Instant turn_began;
	size_t passes;	/* turns that it has let pass since its last */
	bool is_behind; /* its last batch was full, so it may go before the other runnable ones */
	Instant moved_at;
	Setback setback;

	uint64_t known_to; /* the epoch of the producer that last delivered here, and when */
	Instant delivered_at;

	uint32_t window;   /* the most records in a batch; 1 isolates each */
	uint32_t suspects; /* deliveries before the window may grow */
	int failures;
	int stalls;
	uint64_t counted_in; /* the first commit of the last transaction that it was in */
	bool withdrawn;		 /* its records were withdrawn in the open transaction */
	Instant retry_at;
};

typedef enum TopicState
{
	TOPIC_UNKNOWN,
	TOPIC_READY,
	TOPIC_MISSING,
	TOPIC_DENIED
} TopicState;

/*
 * When a lookup ran. What it said may count against a record only if that record had arrived when
 * the lookup began, which is so if its sequence is below before_sequence.
 */
typedef struct Answer
{
	Instant at; /* when it began */
	Instant valid_until;
	uint64_t before_sequence;
} Answer;

typedef enum CreationState
{
	CREATION_UNTRIED,
	CREATION_ASKED,
	CREATION_ANSWERED
} CreationState;

/* See sender/dispatch/creation.h. */
typedef struct Creation
{
	CreationState state;
	bool paid; /* for an attempt whose outcome is not known */

	/* Of the last answer */
	CreateResult result;
	char *words;			  /* NULL unless it was a failure */
	uint64_t before_sequence; /* of the records that had arrived when it was asked */
	int failures;			  /* in a row */
	Instant retry_at;
} Creation;

struct Topic
{
	ChainLink link; /* among the busy or the idle */
	size_t held;
	size_t in_flight;
	Instant idle_since;
	Chain unserialized;
	Chain unplaced;
	Partition **partitions; /* each made when first needed */
	int32_t partition_count;
	Handle handles[ROLE_COUNT];
	WatchedTopic *watched; /* or NULL */

	TopicState state;
	Finding finding;
	bool write_denied;
	int absences; /* times in a row that a producer found it gone */
	Instant retry_at;
	Instant obstacle_since;
	Answer answer;
	ChainLink lookup_link;
	bool being_asked;
	Creation creation;
	bool holds_state; /* Record.is_state of its latest record */
	bool reprieved;	  /* its timeout has passed, and its records wait for an attempt to create it */

	/* See sender/dispatch/serializer.h. */
	Subject *subjects; /* the most recently used first */
	ChainLink ask_link;
	Instant unserialized_since; /* when its first record began to wait for the registry, or 0 */
	char *schema_trouble;		/* why it waits, once the registry has refused or is slow */
	uint64_t misfit_sequence; /* of a held record that is not encoded again until misfit_retry_at */
	Instant misfit_retry_at;

	Instant troubled_until;
	unsigned refusals; /* a bit for each Outcome that a broker has given */
	bool awaits_limits;
	TopicLimits limits;
	Answer limits_answer;
	bool suspects_keyless;	 /* records without a key travel alone; see classify_failure_learn() */
	size_t suspect_bytes;	 /* so do records from this size on; or 0 */
	size_t batch_bytes;		 /* 0 until a batch was too large */
	int64_t restamp_through; /* records that committed until this time get the time of sending */

	char name[];
};

typedef struct Topics
{
	void *tree;
	Topic *last_found;
	HeldRecord *spare; /* released ones that had no copy, each linked to the next */
	Chain busy;
	Chain idle; /* the longest idle first */
	Chain runnable;
	int jumps;	   /* to the front of those, since a partition that was not behind left them */
	Chain in_turn; /* partitions, the earliest first; see sender/dispatch/batches.h */
	Chain to_look_up;
	Chain to_ask;		  /* of the registry */
	Instant refreshed_at; /* the idle ones, all together */
	uint64_t next_sequence;
	uint32_t busy_partitions; /* that have records */
	size_t admitted; /* records that are admitted, of which these are unplaced, and in flight: */
	size_t unplaced;
	size_t in_flight;
} Topics;

#define RECORD_OF(record_link) CHAIN_MEMBER(HeldRecord, link, record_link)
#define TOPIC_OF(topic_link) CHAIN_MEMBER(Topic, link, topic_link)

/* NULL if it is not known. */
extern Topic *topics_find(Topics *topics, Bytes name);

/* Finds or adds the topic's Subject with these four fields. It may free the least recently used. */
extern Subject *topics_find_subject(Topic *topic, uint32_t own_schema, bool is_json_schema,
									bool is_key, Bytes given);

/* The record is on no list until it is admitted. */
extern HeldRecord *topics_hold(Topics *topics, const RecordMessage *message);

/* Puts a held record on the list where it belongs: its partition's, if that can be done. */
extern void topics_admit(Topics *topics, HeldRecord *record);

/* Moves the first of a topic's waiting records, which is now serialized, on to its place. */
extern void topics_pass_serialized(Topics *topics, HeldRecord *record);

/* Takes an admitted record that is not in flight off its list. */
extern void topics_dismiss(Topics *topics, HeldRecord *record);

/* Frees a record that is on no list. */
extern void topics_release(Topics *topics, HeldRecord *record, Instant now);

extern void topics_shed_memory(Topics *topics);

/* Takes every record out of the topic's partitions, and drops those. None may be in flight. */
extern void topics_unplace(Topics *topics, Topic *topic);

/* Makes the topic ready, with at least the partitions that it had, and places what it can. */
extern void topics_set_partitions(Topics *topics, Topic *topic, int32_t count);

/* Makes the partition *runnable* if it has unsent records: batches_send() will look at it. */
extern void topics_wake(Topics *topics, Partition *partition);

/* Takes the first of the runnable partitions off that list, which must not be empty. */
extern Partition *topics_take_runnable(Topics *topics);
extern void topics_end_turn(Topics *topics, Partition *partition);
extern void topics_want_lookup(Topics *topics, Topic *topic);

/* Has the topic's configuration read. The topic sends nothing until the answer has come. */
extern void topics_want_limits(Topics *topics, Topic *topic);

/* Calls `visit` for each admitted record of the topic, which it may dismiss. */
extern void topics_visit(Topic *topic, void (*visit)(void *, HeldRecord *), void *argument);

/* The earliest admitted record of the topic, or NULL. */
extern HeldRecord *topics_first_record(const Topic *topic);

/* Forgets the topics that have been idle for long, and has the others looked up in time. */
extern void topics_tend_idle(Topics *topics, Pool *pool, const Config *config, Instant now);

static inline size_t
topics_count(const Topics *topics)
{
	return topics->busy.length + topics->idle.length;
}

static inline bool
topic_is_obstructed(const Topic *topic)
{
	return topic->state == TOPIC_MISSING || topic->state == TOPIC_DENIED || topic->write_denied ||
		   topic->schema_trouble;
}

/*
 * The first record that waits for its topic or partition to exist. While the topic is not ready,
 * that includes records which wait for a schema as well.
 */
static inline HeldRecord *
topic_first_unplaced(const Topic *topic)
{
	return RECORD_OF(topic->unplaced.first || topic->state == TOPIC_READY
						 ? topic->unplaced.first
						 : topic->unserialized.first);
}

static inline bool
answer_holds_for(const Answer *answer, const HeldRecord *record, Instant now)
{
	return record->sequence < answer->before_sequence && now < answer->valid_until;
}

/*
 * A partition's records lie far apart, so walking them is mostly waiting for memory unless each is
 * fetched while the one before is dealt with. `record` may be NULL.
 */
static inline void
record_prefetch(const HeldRecord *record)
{
	for (size_t offset = 0; record && offset < sizeof(HeldRecord); offset += 64)
		__builtin_prefetch((const char *) record + offset);
}

/* The most that a record can take of a batch. */
static inline size_t
record_most_bytes(const ProduceMessage *message)
{
	return message->key.length + message->value.length + message->headers.length + 128;
}

#endif
