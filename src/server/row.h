/*
 * The types that cross folders: a row as a decoder gives it, and a record as Kafka takes it.
 */
#ifndef PGLSN_ROW_H
#define PGLSN_ROW_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

#define EXTENSION_NAME "pglsn_kafka" /* and that of its schema, library and output plugin */
#define EXTENSION_VERSION "0.2.0"

#define TOPIC_MAX_LENGTH 249

/* Bytes that belong to someone else. A NULL pointer is SQL's and Kafka's null. */
typedef struct Bytes
{
	const char *data;
	size_t length;
} Bytes;

#define NULL_BYTES ((Bytes){NULL, 0})

static inline Bytes
bytes_of(const char *string)
{
	return (Bytes){string, string ? strlen(string) : 0};
}

static inline bool
bytes_equal(Bytes a, Bytes b)
{
	return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

/* An event's place in the WAL. Within one history it orders events as they are delivered. */
typedef struct EventId
{
	XLogRecPtr commit_lsn;
	XLogRecPtr row_lsn;
	uint32 history;
	uint16 index; /* among the rows that share row_lsn */
} EventId;

#define HEADER_ID "pglsn-id"
#define HEADER_ORIGINAL_ID "pglsn-original-id"

#define EVENT_ID_LENGTH 47
#define EVENT_ID_SIZE (EVENT_ID_LENGTH + 1)

extern int event_id_compare(const EventId *a, const EventId *b);
extern void event_id_format(const EventId *id, char *text);
extern bool event_id_parse(const char *text, EventId *id);

/* A table under the name that it had when a row was written. */
typedef struct TableName
{
	Oid oid; /* invalid if the decoder cannot tell */
	char *schema;
	char *name;
} TableName;

/* Stands for the type of a virtual generated column, whose value is not in the WAL. */
#define VIRTUAL_COLUMN InvalidOid

typedef struct RowColumn
{
	char *name;
	Oid type;
} RowColumn;

/* The shape that a run of rows shares. It lives until the decoder's next message. */
typedef struct RowShape
{
	int depth;
	TableName *lineage; /* the table, then the partitioned tables above it, if known */
	int column_count;
	RowColumn *columns;

	/* The router's notes on this shape; whatever it allocates in `context` goes with the shape. */
	MemoryContext context;
	struct Binding *binding;
} RowShape;

/*
 * Values are in their type's text form and the server's encoding, except that bytea is raw and
 * boolean is true or false. A column whose type is a domain has that domain's text form instead.
 * The reader may overwrite the values.
 */
typedef struct Row
{
	RowShape *shape;
	Bytes *values;
	bool oversized; /* the values that made it so are null */
} Row;

/* A column of a table, or of any partition below it. */
typedef struct TableColumn
{
	Oid table;
	char *name;
} TableColumn;

/* What a decoder must at least deliver, said in both of the ways that plugins understand. */
typedef struct Interest
{
	List *names;			/* of TableName, partitions spelled out; NULL parts are wildcards */
	const char *table_list; /* pglsn_kafka.tables */
	List *columns;			/* of TableColumn, for what that list does not cover */
	List *message_prefixes; /* at least one */

	/*
	 * A filter of names cannot know a partition that is yet to be made, and changing it means
	 * reading all the WAL that the slot holds again. So it takes these schemas whole, less the
	 * bystanders.
	 */
	List *schemas;	  /* of char * */
	List *bystanders; /* of TableName */
} Interest;

#define RECORD_ANY_PARTITION (-1)
#define RECORD_COMMIT_TIME 0

typedef struct Record
{
	Bytes topic;
	Bytes key;
	Bytes value;
	Bytes headers; /* pairs of name and value; see server/packing.h */
	int32 partition;
	int64 timestamp_ms;
	Bytes source;	   /* where it came from, in UTF-8 */
	Bytes fault;	   /* why it cannot be sent; null if it can */
	Bytes bad_headers; /* the text of headers that could not be read */
} Record;

#define RECORD_INIT                                                                                \
	{                                                                                              \
		.partition = RECORD_ANY_PARTITION, .timestamp_ms = RECORD_COMMIT_TIME                      \
	}

/* Whether Kafka accepts this as the name of a topic. */
extern bool topic_is_legal(Bytes topic);

#define TOPIC_RULE                                                                                 \
	"A topic has 1 to 249 ASCII letters, digits, dots, hyphens and underscores, and is not \".\" or \"..\""

/* Kafka counts milliseconds from 1970. */
extern int64 timestamp_to_unix_ms(TimestampTz timestamp);

#endif
