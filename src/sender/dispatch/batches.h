/*
 * When a partition's records may be handed to a producer, and how many at once.
 *
 * librdkafka sends nothing more to a partition that has five records in flight, and its thread
 * spins for as long as others wait behind them. So records wait in the sender's own queue, and are
 * handed over a batch at a time.
 *
 * librdkafka sends a request for each batch, which costs it and the broker as much as a hundred
 * records. So only a few partitions have their *turn* at once, and the others gather records. For
 * example, 1,200 partitions share 36,000 waiting records. If each handed over what it had whenever
 * its last batch was answered, most of those records would wait inside librdkafka in batches of 20.
 * In turns, a partition has gathered 60 when it is served. One that had more than a full batch
 * goes first, but not for ever; see topics_wake(). One with few records lets up to three turns
 * pass. A turn ends with the answer, or after 50 ms, so a stuck partition does not keep it. When a
 * broker stops answering, the other partitions therefore wait 50 ms for each 32 of its own, until
 * each of those has a batch out.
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

typedef enum Pace
{
	PACE_PROMPT,	 /* the relay has caught up, so each batch leaves without its linger */
	PACE_BACKLOG,	 /* more is coming */
	PACE_ALL_AT_ONCE /* likewise, and no partition waits for its turn */
} Pace;

/* Sends what the runnable partitions may. */
extern void batches_send(Dispatch *dispatch, Scope scope, Pace pace);

#endif
