/*
 * Encodes an outbox's JSON as Avro, by the rules in docs/registry.md. Avro's C library cannot read
 * JSON values.
 */
#ifndef PGLSN_AVRO_ENCODE_H
#define PGLSN_AVRO_ENCODE_H

#include "sender/avro_schema.h"
#include "sender/avro_work.h"

/* Returns NULL, or what does not fit. Either result lasts until the next call. */
extern const char *avro_encode(AvroWork *work, const AvroSchema *schema, Bytes json, Bytes *avro);

#endif
