/*
 * Does for a record what a Kafka serializer with a schema registry does: puts its schema's id in
 * front, and encodes an outbox's JSON if that is to be Avro. A captured row comes encoded from the
 * relay, and only gets the id. There is no I/O here; sender/registry/registry.h asks on a thread.
 *
 * A record whose schema is not known waits, with all that follow it in its topic. Only the first
 * that waits asks, so a table's schemas are registered in their order.
 *
 * Invariant: an outage or a refusal of the registry makes no dead letter. Only a payload that does
 * not fit its schema does, and that schema must have been the latest at some time after the record
 * came.
 *
 * For example, the sender has version 1 of a subject in its cache. A deployment registers version
 * 2, with the new field "coupon", and at once writes a row that has it. The payload does not fit
 * version 1. But that answer is older than the record, so the sender asks again, and sends the
 * record with version 2. avro_ignore_unknown likewise asks again before it first leaves out a
 * member.
 */
#ifndef PGLSN_SENDER_DISPATCH_SERIALIZER_H
#define PGLSN_SENDER_DISPATCH_SERIALIZER_H

#include "sender/dispatch/state.h"

typedef enum SerializerResult
{
	SERIALIZER_DONE,
	SERIALIZER_WAITS, /* for the registry */
	SERIALIZER_LATER, /* this turn of the loop has encoded enough; the next sweep goes on */
	SERIALIZER_MISFIT /* Serializer.misfit says why */
} SerializerResult;

/* Serializes the record if the schemas in the cache will do. */
extern SerializerResult serializer_try(Dispatch *dispatch, HeldRecord *record);

/*
 * Serializes the topic's waiting records in order, and passes on or rejects each, until one must
 * wait.
 */
extern void serializer_advance(Dispatch *dispatch, Topic *topic);

extern void serializer_take_answers(Dispatch *dispatch);

/* Keeps the schema of a MESSAGE_SCHEMA, and says whether those that a record names have come. */
extern void serializer_learn(Dispatch *dispatch, Bytes schema);
extern bool serializer_knows_schemas(const Dispatch *dispatch, const Record *record);

#endif
