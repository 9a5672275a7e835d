/*
 * What a relay and its sender say to each other, over a socket that is the sender's standard input.
 *
 * A message is a 32-bit length, a type byte, and its struct's fields in order, packed as in
 * common/unpacker.h. The sender begins with HELLO, whose type and first two fields are the same in
 * every version. The relay begins with CONFIGURE, and ends the sender by closing the socket.
 *
 * Each RECORD is answered once, by its ticket: DELIVERED or REJECTED. With transactions, a delivery
 * is provisional until the next COMMITTED, and REWIND takes back all since the last one:
 *
 *   relay                          sender
 *   READ_POSITION, TAKE_ID         POSITION                at the start
 *   CLAIM                          COMMITTED
 *   RECORD..., PROGRESS            DELIVERED..., SEALED    for each Kafka transaction
 *   WRITE_POSITION                 COMMITTED
 *                                  REWIND                  after an abort. It drops all that comes
 *                                                          until the relay starts over
 *
 * In either mode and at any time, a SERIAL gets its SERIAL_ANSWER. Only one is under way at once.
 */
#ifndef PGLSN_COMMON_PROTOCOL_H
#define PGLSN_COMMON_PROTOCOL_H

#include "common/broker_stats.h"
#include "common/byte_queue.h"
#include "common/event_id.h"
#include "common/problem_codes.h"
#include "common/record.h"

#define PROTOCOL_VERSION 5
#define SENDER_PROGRAM "pglsn_kafka_sender"

/* A sender that has nothing else to say sends its STATUS this often. */
#define PROTOCOL_HEARTBEAT_MS 1000

/* For how long it tries the brokers for check(), and then new_topics on a topic of this name. */
#define PROTOCOL_PROBE_MS 4000
#define PROTOCOL_TRIAL_MS 2000
#define PROTOCOL_TRIAL_TOPIC "pglsn-kafka-check"

/* The longest messages. librdkafka takes no record over a billion bytes. */
#define PROTOCOL_MOST_TO_SENDER ((size_t) 1 << 30)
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
	MESSAGE_FAILED, /* it does no more work */

	/* To the sender */
	MESSAGE_CONFIGURE = 64,
	MESSAGE_RECORD,
	MESSAGE_PROGRESS,
	MESSAGE_SKIP,
	MESSAGE_SKIP_TOPIC,
	MESSAGE_READ_POSITION,
	MESSAGE_TAKE_ID, /* fences the id's last holder, and reads the position that it left */
	MESSAGE_CLAIM,	 /* commits a position by itself */
	MESSAGE_WRITE_POSITION,
	MESSAGE_SERIAL,
	MESSAGE_SCHEMA /* one of the relay's own; they are numbered from 1 as they come */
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
	MODE_EXACTLY_ONCE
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

/* How much of most_per_day is used up. Only sender/dispatch/creation.c reads it; all zeros is none.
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
	CREATE_INVALID, /* whatever its name */
	CREATE_REFUSED	/* perhaps only for its name */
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
	bool small_transactions; /* begin with them */
	uint32_t missing_topic_timeout_ms;
	uint64_t buffer_bytes;
	NewTopics new_topics;
	Allowance allowance; /* as the last sender left it */

	/* Topics with empty values, for their cleanup policies; or subjects with their formats. */
	Bytes probed_topics;
} Configure;

typedef struct RecordMessage
{
	uint32_t ticket;
	EventId id;
	int64_t commit_time_ms;
	Record record; /* with a legal topic, and without source and faults */
} RecordMessage;

/* Where the relay stands, after the records before this message. */
typedef struct Progress
{
	bool backlog;	   /* much is still to come, so throughput counts and latency does not */
	bool commit_ended; /* the last record's transaction has no more */
	bool held;		   /* the next event waits for a person */
	bool stopping;
	bool storing; /* its buffer is full, and dead letters wait to be stored */
} Progress;

typedef enum Cause
{
	CAUSE_NONE,
	CAUSE_OVER_LIMIT, /* larger than message.max.bytes, so never sent */
	CAUSE_TOO_LARGE,  /* for its topic */
	CAUSE_REJECTED,
	CAUSE_BAD_TIMESTAMP,
	CAUSE_AGED_TIMESTAMP, /* through no fault of its own, so it is held whatever on_error says */
	CAUSE_NO_TOPIC,
	CAUSE_NO_PARTITION,
	CAUSE_MISFIT, /* for its schema */
	CAUSE_TOPIC_SKIPPED
} Cause;

#define LIMIT_UNKNOWN (-1)

/* Why a record cannot be delivered. */
typedef struct Verdict
{
	uint32_t cause;
	int64_t limit_ms; /* the topic's, for a timestamp */
	Bytes reason;	  /* in Kafka's words, or what does not fit */
} Verdict;

typedef struct Rejection
{
	uint32_t ticket;
	Verdict verdict;
} Rejection;

typedef struct Status
{
	bool answered;		 /* by a broker, at some time */
	ProblemCode trouble; /* why records do not move, or PROBLEM_NONE */
	Bytes trouble_text;	 /* its message, and what to do */
	Bytes last_error;
	uint32_t commit_age_ms; /* for how long a commit or an abort has had no answer */
	Allowance allowance;	/* all zeros until the sender is configured */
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
	Bytes value; /* of a read: the key's last; it may be null if an earlier read has given it */
	Bytes problem;
	Bytes hint;
} SerialAnswer;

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
		Bytes tickets;				/* DELIVERED: 32 bits each */
		Rejection rejection;		/* REJECTED, BLOCKED */
		Status status;
		BrokerMessage broker;
		Bytes position;		 /* POSITION, where null is none; CLAIM; WRITE_POSITION */
		uint64_t commit_lsn; /* SEALED: the last one in the transaction */
		Probed probed;
		SerialAnswer serial_answer;
		Failed failed;
		Configure configure;
		RecordMessage record;
		Progress progress;
		EventId skip;
		Bytes topic; /* SKIP_TOPIC */
		SerialRequest serial;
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
 * range, and its topics and packed lists are well formed. Of another version's HELLO, only the
 * first two fields are read.
 */
extern Reading protocol_read(ByteQueue *in, Direction direction, Message *message);

#endif
