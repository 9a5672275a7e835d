/*
 * How Debezium gives one of PostgreSQL's types: its schema, and the way from the type's text, as a
 * Row has it, to a value. The files named *_types.c each have a family of them.
 */
#ifndef PGLSN_FORMAT_FIELD_TYPE_H
#define PGLSN_FORMAT_FIELD_TYPE_H

#include "table/capture.h"
#include "format/connect.h"

#define DEBEZIUM "io.debezium."
#define UNAVAILABLE_VALUE "__debezium_unavailable_value"

/* What a converter can say against a text. Each follows "column ...". */
#define MALFORMED_VALUE "has a value that is not of its type"
#define VALUE_OUT_OF_RANGE "has a value that its field's type cannot hold"

typedef struct FieldType FieldType;

/* Returns NULL, or what is wrong. The text may be anything, and the value may point into it. */
typedef const char *(*Converter)(const FieldType *type, Bytes text, ConnectValue *value);

struct FieldType
{
	ConnectSchema *schema;
	Converter convert;
	int variant; /* the converter's own, such as a scale or a unit */

	const char *zero; /* the text of a NOT NULL column's stand-in in a delete */

	/* The text that stands for a default such as now(); NULL if Debezium reads no default here. */
	const char *computed_default;

	ConnectValue fixed_zero; /* for a type whose zero has no text */
	const char *unavailable; /* the text of its placeholder, unless it is just a string */

	bool is_raw;		   /* a Row has its bytes, and not text in some encoding */
	FieldType *element;	   /* if it is an array */
	char delimiter;		   /* in an array of this type, unless it is the comma */
	bool has_no_array;	   /* Debezium has no array of this type, so one is sent as text */
	bool has_strict_array; /* the schema of its array allows no null item */
	bool has_schema;	   /* the format has schemas, so a value must fit its own */
};

/* Each fills in the type, unless it is not of its family. */
extern bool number_types_find(FieldType *type, const CaptureField *field,
							  const CaptureOptions *options);
extern bool time_types_find(FieldType *type, const CaptureField *field,
							const CaptureOptions *options);
extern bool geometry_types_find(FieldType *type, const CaptureField *field,
								const CaptureOptions *options);
extern bool string_types_find(FieldType *type, const CaptureField *field,
							  const CaptureOptions *options);
extern bool collection_types_find(FieldType *type, const CaptureField *field,
								  const CaptureOptions *options);

/* The last resort: the text as it is. */
extern FieldType string_types_plain(void);
extern FieldType collection_types_array(FieldType *element);

#endif
