/*
 * When a partition's records may be handed to a producer, and how many at once.
 *
 * librdkafka sends nothing more to a partition that has five records in flight, and its thread
 * spins for as long as others wait behind them. So records wait in the sender's own queue, and are
 * handed over a batch at a time.
 *
 * Idempotence keeps a partition's batches in order only once the broker knows the producer there.
 * Until then it accepts any sequence number. If a new producer sent batches 1 and 2 together, and
 * the broker refused 1 for a moment, it would accept 2, and 1 would land behind it. So a producer's
 * first record for a partition, or its first in a minute, travels alone.
 *
 * Invariant: all that a partition has in flight is with one producer, and nothing joins a record
 * that travels alone.
 */
#ifndef PGLSN_SENDER_DISPATCH_BATCHES_H
#define PGLSN_SENDER_DISPATCH_BATCHES_H

#include "sender/dispatch/state.h"

/*
 * Which records may be sent. All but SCOPE_ALL are for Kafka transactions, and have only one topic
 * in flight at a time.
 */
typedef enum Scope
{
	SCOPE_ALL,
	SCOPE_ONE_TOPIC,  /* after a denial, since Kafka does not say which topic it denies */
	SCOPE_OBSTRUCTED, /* only topics in trouble; the rest would be aborted with them */
	SCOPE_SUSPECTS	  /* in a trial: only records that may be refused; the rest are dropped */
} Scope;

/*
 * Sends what the runnable partitions may. With a `backlog`, a batch that is not full is left to
 * linger in the producer, since more is coming. Otherwise it leaves at once.
 */
extern void batches_send(Dispatch *dispatch, Scope scope, bool backlog);

#endif
