/*
 * The schema that a record in a topic was written with, as far as a comparison needs it. It comes
 * from a connect_json record's own text, or from the registry for Avro, so it may be anybody's.
 * Nothing here raises an error over it.
 *
 * The same bytes can stand for different values: "AJY=" is 1.50 with scale 2, and 0.0150 with scale
 * 4. So each type has a *meaning*, a hash of what it takes to read a value rightly: the logical
 * type of a number or of bytes, and a decimal's scale. What does not change a value has no part in
 * it: a default, a precision, whether null is allowed, an integer's width, and the names of
 * structs.
 */
#ifndef PGLSN_FORMAT_WIRE_SCHEMA_H
#define PGLSN_FORMAT_WIRE_SCHEMA_H

#include "lib/stringinfo.h"

#include "format/connect.h"

typedef struct WireSchema WireSchema;

typedef struct WireMember
{
	Bytes name; /* in a struct */
	WireSchema *schema;
	bool is_skipped; /* the caller may set it, for wire_schema_print_avro() */
} WireMember;

struct WireSchema
{
	ConnectType type; /* any integer is a CONNECT_INT64 */
	bool is_union;	  /* Avro's, of its members; the type is then that of the last but null */
	Bytes name;		  /* of a struct, or null */
	uint64 meaning;	  /* 0 if its values speak for themselves */
	int count;
	WireMember *members; /* a struct's fields, an array's item, or a map's value */
};

/* Both overwrite the text, and point into it. NULL if it is no schema that a converter writes. */
extern WireSchema *wire_schema_of_connect(Bytes json);
extern WireSchema *wire_schema_of_avro(Bytes json);

/*
 * A struct's member, or NULL; the struct may be optional, or NULL. `guess` is the member's likely
 * position.
 */
extern WireMember *wire_schema_member(const WireSchema *schema, Bytes name, int guess);

/*
 * Appends an Avro value as the format json spells it, without the members that are skipped. False
 * if the bytes are not exactly one value of the schema.
 */
extern bool wire_schema_print_avro(const WireSchema *schema, Bytes avro, StringInfo json);

#endif
