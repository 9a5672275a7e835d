/*
 * What a relay and its sender say to each other, over a socket that is the sender's standard input.
 *
 * The two are separate processes so that a crash, a leak or a hang in librdkafka cannot reach the
 * server. Neither ever waits for the other: each appends to a queue and writes what the socket will
 * take. So the relay goes on answering the server while Kafka is down.
 *
 * The socket carries only the places of records. The records themselves are in the relay's store
 * (relay/deliver/record_store.h), which the sender maps for reading. One that the store has refused
 * travels in its message.
 *
 * Invariant: the relay leaves a record in place and unchanged until the sender has answered for it,
 * has said REWIND, or has been reaped. The sender answers each RECORD once, with DELIVERED or
 * REJECTED, and only when librdkafka has let go of it. The sender stores nothing, so it may die at
 * any moment: a new sender is given whatever the last one left unanswered. An answer names its
 * record by a *ticket*, a small number that the relay chose.
 *
 * With at_least_once:
 *
 *   relay                        sender
 *                                HELLO
 *   CONFIGURE                    STARTED
 *   RECORD 0, RECORD 1, RECORD 2
 *                                DELIVERED 0, 2        the relay frees those two events
 *                                REJECTED 1            the relay stores event 1 as a dead letter
 *
 * With exactly_once, a delivery is provisional until the next COMMITTED:
 *
 *   relay                        sender
 *   READ_POSITION                POSITION              at the start; see relay/deliver/fencing.h
 *   TAKE_ID                      POSITION
 *   CLAIM                        COMMITTED
 *   RECORD..., PROGRESS          DELIVERED..., SEALED  for each Kafka transaction
 *   WRITE_POSITION               COMMITTED
 *
 * After an abort the sender says REWIND, which takes back every delivery since the last COMMITTED.
 * Until the relay begins again with READ_POSITION, the sender drops the records that are still on
 * their way. It does not read them, since other records may have taken their places.
 *
 * In either mode and at any time, a SERIAL gets its SERIAL_ANSWER. Only one is under way at once.
 * Likewise at any time, WATCH and UNWATCH name the topics of captured tables, and the sender says
 * WATCHED when it has news of one (sender/dispatch/watch.h).
 *
 * A session that compares a table with its topic starts a sender of its own in MODE_FETCH. That
 * takes one FETCH at a time, and answers each with one or more FETCHED.
 *
 * A message is a 32-bit length, a type byte, and its struct's fields in order, packed as in
 * common/unpacker.h. HELLO's type and its first two fields are the same in every version, so that a
 * relay can name a sender of another version. The relay ends the sender by closing the socket.
 */
#ifndef PGLSN_COMMON_PROTOCOL_H
#define PGLSN_COMMON_PROTOCOL_H

#include "common/broker_stats.h"
#include "common/byte_queue.h"
#include "common/problem_codes.h"
#include "common/stored_record.h"
#include "common/unpacker.h"

#define PROTOCOL_VERSION 7
#define SENDER_PROGRAM "pglsn_kafka_sender"

/* The sender's descriptor of the store. A session's sender gets no records, and has it closed. */
#define PROTOCOL_STORE_FILE 3

/* A sender that has nothing else to say sends its STATUS this often. */
#define PROTOCOL_HEARTBEAT_MS 1000

/*
 * For check(): for how long the sender tries to reach the brokers, and for how long it waits for
 * each further answer. It tests new_topics by asking what would become of a topic of this name.
 */
#define PROTOCOL_PROBE_MS 4000
#define PROTOCOL_TRIAL_MS 2000
#define PROTOCOL_TRIAL_TOPIC "pglsn-kafka-check"

/* The longest messages. librdkafka takes no record over a billion bytes. */
#define PROTOCOL_MOST_TO_SENDER ((size_t) 1 << 30)
#define PROTOCOL_MOST_RECORD_BYTES (PROTOCOL_MOST_TO_SENDER - 64)
#define PROTOCOL_MOST_TO_RELAY ((size_t) 1 << 20)

typedef enum MessageType
{
	/* To the relay */
	MESSAGE_HELLO = 1,
	MESSAGE_STARTED,
	MESSAGE_DELIVERED,
	MESSAGE_REJECTED,
	MESSAGE_BLOCKED, /* the earliest record that is held for a person, until it is answered */
	MESSAGE_TOPIC_SKIPPED,
	MESSAGE_STATUS,
	MESSAGE_BROKER,
	MESSAGE_POSITION,
	MESSAGE_SEALED,
	MESSAGE_COMMITTED,
	MESSAGE_REWIND,
	MESSAGE_STOPPED, /* no transaction will commit any more */
	MESSAGE_PROBED,
	MESSAGE_SERIAL_ANSWER,
	MESSAGE_WATCHED,
	MESSAGE_FETCHED,
	MESSAGE_FAILED, /* the sender does no more work, and waits for the relay to hang up */

	/* To the sender */
	MESSAGE_CONFIGURE = 64,
	MESSAGE_RECORD,
	MESSAGE_PROGRESS,
	MESSAGE_SKIP,
	MESSAGE_SKIP_TOPIC,
	MESSAGE_READ_POSITION,
	MESSAGE_TAKE_ID, /* fences the id's last holder, and reads the position that it left */
	MESSAGE_CLAIM,	 /* commits the relay's new claim, in a transaction with no events */
	MESSAGE_WRITE_POSITION,
	MESSAGE_SERIAL,
	MESSAGE_WATCH,
	MESSAGE_UNWATCH,
	MESSAGE_FETCH,
	MESSAGE_SCHEMA /* a captured table's Avro schema; they are numbered from 1 as they come */
} MessageType;

typedef enum Direction
{
	TO_RELAY,
	TO_SENDER
} Direction;

typedef struct Hello
{
	uint32_t protocol;
	Bytes release;
	Bytes library; /* librdkafka's version */
} Hello;

typedef enum SenderMode
{
	MODE_PROBE, /* visit the brokers once, for check() */
	MODE_PROBE_REGISTRY,
	MODE_AT_LEAST_ONCE,
	MODE_EXACTLY_ONCE,
	MODE_FETCH /* read a topic, for verify() and repair() */
} SenderMode;

#define BROKERS_DEFAULT (-1)
#define MOST_NEW_PARTITIONS 100000
#define MOST_NEW_REPLICAS 1000
#define MOST_TOPICS_PER_DAY 1000000

/* How to create missing topics. */
typedef struct NewTopics
{
	bool enabled;
	int32_t partitions; /* or BROKERS_DEFAULT */
	int32_t replicas;	/* likewise */
	uint32_t most_per_day;
	Bytes configs; /* names and values in turn */
} NewTopics;

/*
 * How much of most_per_day is used up; all zeros is none. The relay only keeps it for the next
 * sender. sender/dispatch/creation.c gives it its meaning.
 */
typedef struct Allowance
{
	int64_t spent;
	int64_t at; /* on the monotonic clock, which the two programs share */
} Allowance;

typedef enum CreateResult
{
	CREATE_UNSURE, /* it may have been created, or may yet be */
	CREATE_DONE,
	CREATE_EXISTS,
	CREATE_DENIED,
	CREATE_INVALID, /* new_topics is wrong, so no topic can be created */
	CREATE_REFUSED	/* by a policy, or for its name; another topic may succeed */
} CreateResult;

typedef struct Configure
{
	uint32_t mode;
	Bytes brokers;
	Bytes options;	   /* names and values in turn, as in Record.headers */
	Bytes environment; /* likewise */
	Bytes transactional_id;
	Bytes position_topic;
	Bytes registry;
	bool hold_rejected;		 /* on_error = stop */
	bool small_transactions; /* begin with one commit in each Kafka transaction */
	uint32_t missing_topic_timeout_ms;
	uint64_t buffer_bytes;
	NewTopics new_topics;
	Allowance allowance; /* as the last sender left it */

	/* Topics with empty values, for their cleanup policies; or subjects with their formats. */
	Bytes probed_topics;
} Configure;

/* Where a StoredRecord is. Its topic is legal, and it has no fault. */
typedef struct RecordPlace
{
	uint32_t ticket;
	uint32_t offset; /* in the store */
	Bytes bytes;	 /* for a record in the store, `data` is NULL and `length` is its size */
} RecordPlace;

typedef struct Delivered
{
	uint32_t busy_partitions; /* for which the sender holds records */
	Bytes tickets;			  /* 32 bits each */
} Delivered;

/* Where the relay stands, after the records before this message. */
typedef struct Progress
{
	bool backlog;	   /* much is still to come, so throughput counts and latency does not */
	bool commit_ended; /* the last record's transaction has no more */
	bool held;		   /* the next event waits for a person */
	bool stopping;
	bool storing; /* the relay's buffer is full, and dead letters wait to be stored */
} Progress;

typedef enum Cause
{
	CAUSE_NONE,
	CAUSE_OVER_LIMIT, /* larger than message.max.bytes, so never sent */
	CAUSE_TOO_LARGE,  /* for its topic */
	CAUSE_REJECTED,
	CAUSE_NO_KEY, /* and its topic is compacted */
	/* it was refused and has no key, but the sender may not read whether its topic is compacted */
	CAUSE_LIKELY_NO_KEY,
	CAUSE_BAD_TIMESTAMP,
	/* it grew too old while it waited, so it is held whatever on_error says */
	CAUSE_AGED_TIMESTAMP,
	CAUSE_NO_TOPIC,
	CAUSE_NO_PARTITION,
	CAUSE_MISFIT, /* the payload does not fit its schema */
	CAUSE_TOPIC_SKIPPED
} Cause;

#define LIMIT_UNKNOWN (-1)

/* Why a record cannot be delivered. */
typedef struct Verdict
{
	uint32_t cause;
	int64_t limit; /* that it breaks: in bytes for a size, and milliseconds for a timestamp */
	Bytes reason;  /* in Kafka's words, or what does not fit */
} Verdict;

typedef struct Rejection
{
	uint32_t ticket;
	Verdict verdict;
} Rejection;

typedef struct Status
{
	bool answered;		 /* some broker has answered this sender at some time */
	ProblemCode trouble; /* why records do not move, or PROBLEM_NONE */
	Bytes trouble_text;	 /* its message, and what to do */
	Bytes last_error;
	uint32_t commit_age_ms; /* for how long a commit or an abort has had no answer */
	Allowance allowance;	/* all zeros until the sender is configured */

	/*
	 * Each topic that has a trouble of its own, and the text for that, in turn. Null if the last
	 * list still holds.
	 */
	Bytes topic_troubles;
} Status;

typedef struct BrokerMessage
{
	uint32_t index;
	uint32_t count;
	BrokerStats stats;
} BrokerMessage;

#define PROTOCOL_MOST_PROBED_TOPICS 1000

typedef enum CleanupPolicy
{
	POLICY_UNKNOWN,
	POLICY_NO_TOPIC,
	POLICY_DELETE,
	POLICY_COMPACT,
	POLICY_BOTH
} CleanupPolicy;

typedef struct Probed
{
	uint32_t brokers; /* in the cluster; 0 if none answered */
	Bytes problem;
	Bytes hint;
	uint32_t trial; /* a CreateResult, with new_topics */
	Bytes trial_words;
	Bytes policies; /* a CleanupPolicy 8 for each of the first probed topics */
} Probed;

/* Later partitions of a topic are not watched, so that the ends of all fit in a message. */
#define PROTOCOL_MOST_WATCHED_PARTITIONS 100000
#define REMOVED_UNKNOWN (-1)

/* What a topic is known to have held. */
typedef struct Extent
{
	Bytes ends;		 /* 64 bits for each partition: an offset that its end has reached */
	int64_t removed; /* the sum of the partitions' first offsets, or REMOVED_UNKNOWN */
} Extent;

/* Whether its numbers are in range. */
extern bool protocol_is_extent(Extent extent);

typedef enum TopicLoss
{
	LOSS_NONE,
	LOSS_EXPIRED, /* retention or DeleteRecords has removed records */
	LOSS_SPREAD,  /* it has gained partitions, so keys have left their earlier records behind */
	LOSS_DELETED,
	LOSS_REMADE /* its offsets have gone back */
} TopicLoss;

/* WATCH has only the first two fields. */
typedef struct Watched
{
	Bytes topic;
	Extent extent;
	uint32_t loss;	 /* a TopicLoss since the last WATCHED; `extent` is that after it */
	bool has_policy; /* false until Kafka has been asked about the topic as it is now */
	uint32_t policy;
} Watched;

/* A record of the position topic that is in no transaction; see relay/start/copy_guard.h. */
typedef struct SerialRequest
{
	Bytes key;	 /* the same for all of a sender's life */
	Bytes value; /* to write; null asks for a read */
} SerialRequest;

typedef enum SerialOutcome
{
	SERIAL_DONE,
	SERIAL_NO_BROKER, /* none answers */
	SERIAL_NO_TOPIC	  /* brokers answer, but the topic is forbidden, missing or out of order */
} SerialOutcome;

typedef struct SerialAnswer
{
	uint32_t outcome;
	Bytes value; /* of a read: the key's last value, or null if it has none that is new */
	Bytes problem;
	Bytes hint;
} SerialAnswer;

typedef enum FetchKind
{
	FETCH_ENDS,		   /* notes where the topic's partitions end; once, and before the others */
	FETCH_RECORDS,	   /* gets the next FetchedRecords, perhaps none, within about a second */
	FETCH_OLD_RECORDS, /* likewise, but says that it is at the end once it has passed those ends */
	FETCH_SCHEMA,	   /* gets the text of the registry's schema with this id, or nothing */
	FETCH_SCHEMA_ID	   /* gets the id 32 that this schema has in the subject, or nothing */
} FetchKind;

typedef struct FetchRequest
{
	uint32_t kind;
	Bytes name; /* of the topic, or of the subject */
	Bytes schema;
	uint32_t id;
} FetchRequest;

#define PROTOCOL_MOST_PIECE_BYTES (PROTOCOL_MOST_TO_RELAY / 2)

typedef struct Fetched
{
	Bytes piece;	/* of the answer */
	bool has_more;	/* pieces */
	bool is_at_end; /* of the topic */
} Fetched;

typedef struct FetchedRecord
{
	uint32_t partition;
	uint64_t offset;
	bool is_recent;	 /* it was written after FETCH_ENDS */
	bool is_at_home; /* a relay would now send its key to this partition */
	Bytes id;		 /* its header pglsn-id, or null */
	Bytes key;
	Bytes value;
} FetchedRecord;

typedef struct Failed
{
	ProblemCode code;
	Bytes message;
	Bytes detail;
	Bytes hint;
} Failed;

typedef struct Message
{
	MessageType type;
	union
	{
		Hello hello;
		uint64_t most_record_bytes; /* STARTED */
		Delivered delivered;
		Rejection rejection; /* REJECTED, BLOCKED */
		Status status;
		BrokerMessage broker;
		Bytes position;		 /* POSITION, where null is none; CLAIM; WRITE_POSITION */
		uint64_t commit_lsn; /* SEALED: the last one in the transaction */
		Probed probed;
		SerialAnswer serial_answer;
		Watched watched; /* WATCH, WATCHED */
		Fetched fetched;
		Failed failed;
		Configure configure;
		RecordPlace record;
		Progress progress;
		EventId skip;
		Bytes topic; /* SKIP_TOPIC, UNWATCH */
		SerialRequest serial;
		FetchRequest fetch;
		Bytes schema;
	};
} Message;

/* Check the queue's out_of_memory afterwards. */
extern void protocol_write(ByteQueue *out, const Message *message);

typedef enum Reading
{
	READ_MESSAGE,
	READ_INCOMPLETE,
	READ_MALFORMED
} Reading;

/*
 * Takes the next message, whose bytes point into the queue. Its enums, indexes and numbers are in
 * range, and its topics and packed lists are well formed; stored_record_read() checks a record. Of
 * another version's HELLO, only the first two fields are read.
 */
extern Reading protocol_read(ByteQueue *in, Direction direction, Message *message);

/* One of the records in the answer to a FETCH_RECORDS. Reading returns false if it is malformed. */
extern void protocol_write_fetched(ByteQueue *out, const FetchedRecord *record);
extern bool protocol_read_fetched(Unpacker *in, FetchedRecord *record);

#endif
