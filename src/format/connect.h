/*
 * Kafka Connect's model of data: a schema, and a value that fits it. Start here for format/.
 *
 * A captured column goes from PostgreSQL's text to a record in two steps, as it does in Debezium.
 * Its type (field_type.h) makes a schema once and a value for each row. A format then writes the
 * value down. So each type is written once for all formats, and each format once for all types:
 *
 *   numeric(4,2) '19.90'  ->  schema: bytes, named Decimal, with scale 2
 *                             value: the bytes 07 C6, which is 1990
 *                         ->  connect_json.h: "B8Y="
 *                             connect_avro.h: 04 07 C6
 *
 * What is the same in all of a capture's records is written only once (connect_template.h).
 *
 * Invariant: no value turns into another unseen. What a schema cannot hold is a fault, and so a
 * dead letter, except for the losses that are Debezium's own and that the manual lists. Nothing in
 * format/ reads the catalog, and no value raises an error.
 */
#ifndef PGLSN_FORMAT_CONNECT_H
#define PGLSN_FORMAT_CONNECT_H

#include "common/bytes.h"
#include "server/lists.h"

typedef enum ConnectType
{
	CONNECT_NULL, /* only of a value */
	CONNECT_BOOLEAN,
	CONNECT_INT16,
	CONNECT_INT32,
	CONNECT_INT64,
	CONNECT_FLOAT,
	CONNECT_DOUBLE,
	CONNECT_STRING,
	CONNECT_BYTES,
	CONNECT_ARRAY,
	CONNECT_MAP,
	CONNECT_STRUCT,
	CONNECT_BLANK /* only of a value; see connect_template.h */
} ConnectType;

#define CONNECT_LOGICAL "org.apache.kafka.connect.data."

/* A part of a value that a writer leaves out. The writer sets the first two members instead. */
typedef struct ConnectBlank
{
	const struct ConnectSchema *schema;
	int place;		/* in the writer's text */
	int text_start; /* of the text since the blank before */
} ConnectBlank;

/* Any integer's value is a CONNECT_INT64; only its schema has the width. */
typedef struct ConnectValue
{
	ConnectType type;
	int count; /* of items, or of the bytes at `digits`; a map has keys and values in turn */
	union
	{
		int64 integer; /* or boolean */
		double real;
		Bytes bytes; /* or UTF-8 */
		const struct ConnectValue *items;
		ConnectBlank *blank;
	};
	const char *digits; /* a Decimal's text, which a header has in place of its bytes */
} ConnectValue;

typedef struct ConnectSchema
{
	ConnectType type;
	bool optional;
	const char *name;
	int version; /* or 0 */
	const char *doc;
	List *parameters; /* names and values in turn */
	ConnectValue default_value;
	List *members; /* of ConnectSchema: a struct's fields, an array's item, a map's key and value */

	const char *field; /* its name in a struct */
	Bytes label;	   /* ,"field": ready to be copied into JSON */
} ConnectSchema;

extern ConnectSchema *connect_schema(ConnectType type);
extern ConnectSchema *connect_named(ConnectType type, const char *name); /* in version 1 */

/* Each of these changes its first argument, and returns it. */
extern ConnectSchema *connect_optional(ConnectSchema *schema);
extern ConnectSchema *connect_parameter(ConnectSchema *schema, const char *name, const char *value);
extern ConnectSchema *connect_member(ConnectSchema *schema, ConnectSchema *member);

/* Adds a copy of `type`, and returns that. */
extern ConnectSchema *connect_field(ConnectSchema *schema, const char *name,
									const ConnectSchema *type);

/* Makes it a container, and returns its items, which are null. */
extern ConnectValue *connect_contain(ConnectValue *value, ConnectType type, int count);

static inline bool
connect_has_default(const ConnectSchema *schema)
{
	return schema->default_value.type != CONNECT_NULL;
}

/*
 * These are macros so that a value is built where it goes. A function's result is built on the
 * stack and copied in wider pieces than it was stored in, which stalls the processor for each
 * value.
 */
#define connect_null() ((ConnectValue){.type = CONNECT_NULL})
#define connect_integer(number) ((ConnectValue){CONNECT_INT64, .integer = (number)})
#define connect_double(number) ((ConnectValue){CONNECT_DOUBLE, .real = (number)})
#define connect_bytes(...) ((ConnectValue){CONNECT_BYTES, .bytes = (__VA_ARGS__)})
/* In UTF-8 */
#define connect_string(...) ((ConnectValue){CONNECT_STRING, .bytes = (__VA_ARGS__)})
#define connect_text(utf8) connect_string(bytes_of(utf8))

#endif
