/*
 * When a partition's records may be handed to a producer.
 *
 * librdkafka sends nothing more to a partition that has five records in flight, and its thread
 * spins for as long as others wait. So they wait here, and go in bursts of one batch.
 *
 * Idempotence keeps a partition's batches in order only once the broker knows the producer there.
 * Until then it accepts any batch, even one that follows a batch it refused. So the first record
 * from a producer, or the first in a while, travels alone. A partition changes producers only while
 * it has nothing in flight.
 */
#ifndef PGLSN_SENDER_DISPATCH_BATCHES_H
#define PGLSN_SENDER_DISPATCH_BATCHES_H

#include "sender/dispatch/state.h"

/* Which records may be sent. All but the first are for transactions, and take a topic at a time. */
typedef enum Scope
{
	SCOPE_ALL,
	SCOPE_ONE_TOPIC,  /* a transaction that is denied some topic does not say which */
	SCOPE_OBSTRUCTED, /* until those topics can be written, the others would be sent in vain */
	SCOPE_SUSPECTS	  /* the transaction will be thrown away, so the others are dropped */
} Scope;

/* Sends what the runnable partitions may. With a `backlog`, a small batch may linger. */
extern void batches_send(Dispatch *dispatch, Scope scope, bool backlog);

#endif
