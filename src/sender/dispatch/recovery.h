/*
 * What follows when a partition's records come back, or do not.
 *
 * A broker refuses a whole batch for one record. If it was for size, the topic's batches are
 * halved. Otherwise the partition's window narrows, down to one record at a time, and widens again
 * with each success. A record is at fault only if it fails alone, or as
 * sender/dispatch/classify_failure.h says. Once a topic has refused a commit time, the records that
 * had committed by then get the time of their sending.
 */
#ifndef PGLSN_SENDER_DISPATCH_RECOVERY_H
#define PGLSN_SENDER_DISPATCH_RECOVERY_H

#include "sender/dispatch/state.h"

extern void recovery_take_report(Dispatch *dispatch, PoolMember *member, HeldRecord *record);

/* For a record that the producer would not even take. */
extern void recovery_take_refusal(Dispatch *dispatch, PoolMember *member, HeldRecord *record);

/* For a record that has a `refusal`. */
extern Verdict recovery_judge(const Dispatch *dispatch, HeldRecord *record);

/* Where a culprit among the suspects can be told by looking, the others are not suspect. */
extern void recovery_review_suspects(const Dispatch *dispatch, Partition *partition);

/* Has the partition wait, and then try one record. */
extern void recovery_note_denial(Dispatch *dispatch, Partition *partition);

/* Whether the partition's records have been in flight for suspiciously long. */
extern bool recovery_is_overdue(const Dispatch *dispatch, const Partition *partition);

/* For such a partition, when brokers answer and it has a leader: it gets another producer. */
extern void recovery_note_stall(Dispatch *dispatch, Partition *partition);

/* Has a member take no more, and bring its records back. With transactions, that is an abort. */
extern void recovery_give_up(Dispatch *dispatch, PoolMember *member, bool explained);

/* The same for each member that has records of the topic in flight. */
extern void recovery_recall(Dispatch *dispatch, const Topic *topic);

#endif
