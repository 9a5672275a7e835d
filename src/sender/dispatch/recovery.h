/*
 * What follows when a partition's records come back from a producer, or do not.
 *
 * A broker refuses a whole batch for one bad record, and does not say which. Making dead letters of
 * them all would take good events from consumers, so the sender has to find the record.
 *
 * Invariant: a record is at fault only if it was refused when it travelled alone, or if it
 * certainly breaks a limit of its topic (sender/dispatch/classify_failure.h). Recovery begins when
 * nothing of the partition is in flight, and sends again from its first unanswered record, so order
 * is kept.
 *
 * For example, a batch of 800 is refused, because one record has no key and the topic is compacted:
 *
 *   1. The producer is retired, and the partition's other records come back as withdrawn.
 *   2. The topic's configuration is read. If that shows the compaction, the keyless record is
 *      rejected without being sent, and the others go on in whole batches.
 *   3. If it may not be read, the partition's *window*, the most records in a batch, narrows to
 *      100, then to 12 and then to 1, each time that a batch is refused.
 *   4. The keyless record is refused alone, and is rejected. Later keyless records travel alone,
 *      and the others in batches again.
 *
 * A window that has narrowed widens with each success, once the refused batch's records are
 * through. A batch that was refused for its size halves the topic's batches instead.
 *
 * A topic can also refuse the commit time as a timestamp, as after a long outage. The records that
 * had committed by then get the time of their sending.
 */
#ifndef PGLSN_SENDER_DISPATCH_RECOVERY_H
#define PGLSN_SENDER_DISPATCH_RECOVERY_H

#include "sender/dispatch/state.h"

extern void recovery_take_report(Dispatch *dispatch, PoolMember *member, HeldRecord *record);

/* For a record that the producer would not even take. */
extern void recovery_take_refusal(Dispatch *dispatch, PoolMember *member, HeldRecord *record);

/*
 * The verdict on a record that was refused alone. Its `refusal` is cleared, so it can be tried
 * again.
 */
extern Verdict recovery_judge(const Dispatch *dispatch, HeldRecord *record);

/* If the topic's limits show which record spoilt a batch, opens the partition's window again. */
extern void recovery_review_suspects(const Dispatch *dispatch, Partition *partition);

/* For a partition that may not be written to: it backs off, and then tries one record. */
extern void recovery_note_denial(Dispatch *dispatch, Partition *partition);

/* Whether the partition's records have been in flight for suspiciously long. */
extern bool recovery_is_overdue(const Dispatch *dispatch, const Partition *partition);

/*
 * For a partition that is overdue although brokers answer and it has a leader. It gets another
 * producer, and the next time its records go one at a time.
 */
extern void recovery_note_stall(Dispatch *dispatch, Partition *partition);

/*
 * Retires a producer and has its records come back. With transactions, it calls for an abort
 * instead. `explained` is whether a record or a topic is the cause.
 */
extern void recovery_give_up(Dispatch *dispatch, PoolMember *member, bool explained);

/* The same for each producer that has records of the topic in flight. */
extern void recovery_recall(Dispatch *dispatch, const Topic *topic);

#endif
