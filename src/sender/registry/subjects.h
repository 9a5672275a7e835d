/*
 * What the registry has said of the schemas that one topic's records need.
 */
#ifndef PGLSN_SENDER_REGISTRY_SUBJECTS_H
#define PGLSN_SENDER_REGISTRY_SUBJECTS_H

#include "common/clock.h"
#include "sender/registry/avro_encode.h"
#include "sender/registry/registry.h"

/* Confluent's frame: a zero, and the schema's id in four bytes. */
#define FRAME_BYTES 5

/* A subject's latest schema, or one of the relay's own under it. */
typedef struct Subject
{
	struct Subject *next;
	uint32_t own_schema; /* its number, or 0 for the latest */
	bool is_json_schema;
	bool is_key; /* of <topic>-key */
	Bytes given; /* its name; null for the topic's */

	bool is_known;
	bool was_known; /* one of the relay's own schemas then keeps its id */
	RulePlace rule;
	uint32_t id;
	AvroSchema *avro;		  /* if it is the latest, and Avro */
	AvroIgnored *ignored;	  /* NULL until a record's format ignores unknown members */
	Instant answered_at;	  /* with a schema */
	uint64_t before_sequence; /* of the records that had arrived when that was asked */

	Instant stale_since; /* when a record first waited for a newer answer, or 0 */
	bool is_asked;
	Instant asked_at;
	Instant retry_at;
	int failures; /* in a row */
	char *problem;
	bool is_refusal; /* and not a fault that may pass by itself */
} Subject;

/* All zeros is none. */
typedef struct Subjects
{
	Subject *first; /* the last that was used */
} Subjects;

/* Finds or adds the one whose first four fields after `next` are these. It may drop an old one. */
extern Subject *subjects_find(Subjects *subjects, uint32_t own_schema, bool is_json_schema,
							  bool is_key, Bytes given);

extern bool subjects_are_asked(const Subjects *subjects);
extern void subjects_free(Subjects *subjects);

#endif
