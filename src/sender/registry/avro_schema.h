/*
 * An Avro schema, in the form that encoding walks.
 */
#ifndef PGLSN_SENDER_REGISTRY_AVRO_SCHEMA_H
#define PGLSN_SENDER_REGISTRY_AVRO_SCHEMA_H

#include "sender/memory.h"
#include "sender/registry/json_tree.h"

/* The primitive ones first, in the order of avro_kind_names. */
typedef enum AvroKind
{
	AVRO_NULL,
	AVRO_BOOLEAN,
	AVRO_INT,
	AVRO_LONG,
	AVRO_FLOAT,
	AVRO_DOUBLE,
	AVRO_BYTES,
	AVRO_STRING,
	AVRO_RECORD,
	AVRO_ENUM,
	AVRO_FIXED,
	AVRO_ARRAY,
	AVRO_MAP,
	AVRO_UNION
} AvroKind;

extern const char *const avro_kind_names[];

typedef enum AvroLogical
{
	LOGICAL_NONE,
	LOGICAL_DECIMAL,
	LOGICAL_DATE,
	LOGICAL_TIME,
	LOGICAL_TIMESTAMP,
	LOGICAL_LOCAL_TIMESTAMP
} AvroLogical;

/* A record's field, a union's branch, an enum's symbol, or the items of an array or a map. */
typedef struct AvroMember
{
	Bytes name;
	const struct AvroType *type;
	bool has_default;
	const JsonNode *default_value; /* NULL if it has none, or one that is too large */
} AvroMember;

typedef struct AvroType
{
	AvroKind kind;
	AvroLogical logical;
	const char *name; /* in full, or else its kind's */
	int size;		  /* of a fixed */
	int precision;	  /* of a decimal */
	int scale;		  /* likewise; or the digits of a time's fraction */
	bool is_uuid;
	size_t count;
	AvroMember *members;
} AvroType;

typedef struct AvroSchema
{
	const AvroType *root;
	Scratch memory;
	const AvroType **named;
	size_t named_count;
} AvroSchema;

extern AvroSchema *avro_schema_create(void);

/*
 * Parses a schema and makes it the root. It can use the named types of those that were added
 * before.
 */
extern bool avro_schema_add(AvroSchema *schema, const char *text, char *problem, size_t size);

/* Confluent's serializers write the value of such a schema as it is, with no length in front. */
static inline bool
avro_schema_is_bare_bytes(const AvroSchema *schema)
{
	return schema->root->kind == AVRO_BYTES;
}

/* It takes NULL too. */
static inline void
avro_schema_free(AvroSchema *schema)
{
	if (!schema)
		return;
	scratch_free(&schema->memory);
	free(schema->named);
	free(schema);
}

#endif
