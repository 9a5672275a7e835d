/*
 * Encodes an outbox's JSON as Avro, by the rules in docs/registry.md. Avro's C library cannot read
 * JSON values.
 */
#ifndef PGLSN_SENDER_REGISTRY_AVRO_ENCODE_H
#define PGLSN_SENDER_REGISTRY_AVRO_ENCODE_H

#include "sender/registry/avro_schema.h"
#include "sender/registry/avro_work.h"

#define AVRO_MOST_IGNORED 256

/*
 * The members that a subject's payloads have had, and that its schema lacked. A member that is not
 * among them may be a field of a version that was just registered, and must not be left out on the
 * word of a cached schema. All zeros is none.
 */
typedef struct AvroIgnored
{
	bool is_schema_fresh; /* in: new members may be left out, and are then remembered */
	bool met_new;		  /* out: one was left out although the schema is not fresh */
	size_t count;
	uint64_t hashes[AVRO_MOST_IGNORED];
} AvroIgnored;

/*
 * Returns NULL, or what does not fit. Either result lasts until the next call. Without `ignored`, a
 * member that the schema lacks does not fit.
 */
extern const char *avro_encode(AvroWork *work, const AvroSchema *schema, Bytes json,
							   AvroIgnored *ignored, Bytes *avro);

#endif
