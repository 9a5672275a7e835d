/*
 * Whether a reader with one schema can read Avro that was written with another, by the rules of
 * Avro's specification. A registry's default level, BACKWARD, demands that of a subject's new
 * schema and its latest. The schemas are Kafka Connect's, and stand for those of
 * connect_avro_schema.h.
 */
#ifndef PGLSN_FORMAT_AVRO_COMPATIBILITY_H
#define PGLSN_FORMAT_AVRO_COMPATIBILITY_H

#include "format/connect.h"

typedef enum AvroMismatch
{
	AVRO_READABLE,
	AVRO_LACKS_DEFAULT, /* the writer has no such field, and the reader no default for it */
	AVRO_TAKES_NO_NULL,
	AVRO_OTHER_TYPE
} AvroMismatch;

/* For a field of a struct. `writer` is NULL if the writer's struct has none of that name. */
extern AvroMismatch avro_compatibility_of_field(const ConnectSchema *reader,
												const ConnectSchema *writer);

#endif
