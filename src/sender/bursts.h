/*
 * When a partition's records may be handed to a producer, and what follows when they come back.
 *
 * librdkafka sends nothing more to a partition that has five records in flight, and its thread
 * spins for as long as others wait. So they wait here, and go in bursts of one batch.
 *
 * Idempotence keeps a partition's batches in order only once the broker knows the producer there.
 * Until then it accepts any batch, even one that follows a batch it refused. So the first record
 * from a producer, or the first in a while, travels alone. A partition changes producers only while
 * it has nothing in flight.
 *
 * A broker refuses a whole batch for one record. If it was for size, the topic's batches are
 * halved. Otherwise the partition's window narrows, down to one record at a time, and widens again
 * with each success. A record is at fault only if it fails alone, or as sender/blame.h says. Once a
 * topic has refused a commit time, the records that had committed by then get the time of their
 * sending.
 */
#ifndef PGLSN_BURSTS_H
#define PGLSN_BURSTS_H

#include "sender/dispatch.h"

/* Sends what the runnable partitions may. With a `backlog`, a small burst may linger. */
extern void bursts_send(Dispatch *dispatch, bool backlog);

extern void bursts_take_report(Dispatch *dispatch, PoolMember *member, HeldRecord *record);

/* Where a culprit among the suspects can be told by looking, the others are not suspect. */
extern void bursts_review_suspects(const Dispatch *dispatch, Partition *partition);

/* Has the partition wait, and then try one record. */
extern void bursts_note_denial(Dispatch *dispatch, Partition *partition);

/* Whether the partition's records have been in flight for suspiciously long. */
extern bool bursts_are_overdue(const Dispatch *dispatch, const Partition *partition);

/* For such a partition, when brokers answer and it has a leader: it gets another producer. */
extern void bursts_note_stall(Dispatch *dispatch, Partition *partition);

#endif
