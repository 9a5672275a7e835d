/*
 * Whether bytes are one whole value of an Avro schema. This guards the format avro_binary, where
 * the application has encoded the payload. Bytes of another version of the schema mostly fail the
 * check, and under this version's id a consumer would read nonsense from them.
 */
#ifndef PGLSN_SENDER_REGISTRY_AVRO_CHECK_H
#define PGLSN_SENDER_REGISTRY_AVRO_CHECK_H

#include "sender/registry/avro_schema.h"
#include "sender/registry/avro_work.h"

/* Returns NULL, or what does not fit. */
extern const char *avro_check(AvroWork *work, const AvroSchema *schema, Bytes avro);

#endif
