/*
 * Gives records their schemas' ids, and encodes those that are to be Avro. It does no I/O.
 *
 * A record whose schema is not known waits, with all that follow it in its topic. Only the first
 * that waits asks, so a table's schemas are registered in their order. Nothing that the registry
 * says or fails to say makes a dead letter, but a schema that a payload does not fit. That must be
 * the latest as of some time after the record came, or a new version's first payloads would be lost
 * to the cache. The same goes for leaving out a member that no earlier payload had.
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

/* Frames an unserialized record if what is known will do. */
extern SerializerResult serializer_try(Dispatch *dispatch, HeldRecord *record);

/* Passes on or condemns the topic's unserialized records, until one has to wait. */
extern void serializer_advance(Dispatch *dispatch, Topic *topic);

extern void serializer_take_answers(Dispatch *dispatch);

/* For MESSAGE_SCHEMA, and whether those that a record names have come. */
extern void serializer_learn(Dispatch *dispatch, Bytes schema);
extern bool serializer_knows_schemas(const Dispatch *dispatch, const Record *record);

#endif
