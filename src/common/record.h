/*
 * A record as Kafka takes it.
 */
#ifndef PGLSN_COMMON_RECORD_H
#define PGLSN_COMMON_RECORD_H

#include "common/bytes.h"

#define TOPIC_MAX_LENGTH 249

#define RECORD_ANY_PARTITION (-1)
#define RECORD_COMMIT_TIME 0

/*
 * How the sender serializes a record, with the schema registry's help; see
 * sender/dispatch/serializer.h.
 */
typedef enum Serialization
{
	SERIALIZE_NONE,
	SERIALIZE_AVRO,				   /* encodes its JSON by the subject's latest schema */
	SERIALIZE_AVRO_IGNORE_UNKNOWN, /* likewise, leaving out the members that the schema lacks */
	SERIALIZE_AVRO_BINARY,		   /* it is Avro already, of that schema */
	SERIALIZE_JSON_SCHEMA,
	SERIALIZE_OWN_AVRO /* its key and value are Avro of the relay's schemas, which are registered */
} Serialization;

typedef enum RecordKind
{
	RECORD_OF_OUTBOX, /* or of send() */
	RECORD_OF_CAPTURED_ROW,
	RECORD_OF_TRUNCATION /* of a captured table */
} RecordKind;

#define SUBJECT_MAX_LENGTH 1000

typedef struct Record
{
	Bytes topic;
	Bytes key;
	Bytes value;
	Bytes headers; /* pairs of name and value; see common/unpacker.h */
	int32_t partition;
	int64_t timestamp_ms;
	Bytes source;		 /* where it came from, in UTF-8 */
	Bytes fault;		 /* why it cannot be sent; null if it can */
	Bytes bad_headers;	 /* the text of headers that could not be read */
	Bytes row_key;		 /* of a captured row, by which a retry finds it; see route/captured.h */
	Bytes subject;		 /* of its value's schema; null for <topic>-value */
	uint32_t key_schema; /* for SERIALIZE_OWN_AVRO; see MESSAGE_SCHEMA */
	uint32_t value_schema;
	uint32_t old_row_bytes; /* what a captured change's old row takes of the value */
	uint8_t serialization;
	uint8_t kind;	 /* a RecordKind */
	bool is_state;	 /* only a key's last record matters, so a new topic is compacted */
	bool is_partial; /* a value is too large or in doubt, so even its dead letter lacks it */
} Record;

#define RECORD_INIT                                                                                \
	{                                                                                              \
		.partition = RECORD_ANY_PARTITION, .timestamp_ms = RECORD_COMMIT_TIME                      \
	}

/* Whether Kafka accepts this as the name of a topic. */
extern bool topic_is_legal(Bytes topic);

/* Whether this name of a subject, once it is escaped, can be one segment of a URL's path. */
extern bool subject_is_legal(Bytes subject);

#define SUBJECT_RULE                                                                               \
	"A subject has 1 to 1000 bytes and no control character, and is not \".\" or \"..\""
#define TOPIC_RULE                                                                                 \
	"A topic has 1 to 249 ASCII letters, digits, dots, hyphens and underscores, and is not \".\" or \"..\""

#endif
