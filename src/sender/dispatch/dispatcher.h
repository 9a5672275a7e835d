/*
 * Takes records to Kafka in order, and keeps each topic's and each partition's trouble to itself.
 * It does no I/O and never waits.
 *
 * librdkafka alone would not do. It has one queue for all topics, which a stuck topic fills, and
 * after a batch has failed it may let a later one pass. So the sender has a queue for each
 * partition, and hands librdkafka only what can leave now.
 *
 * Invariant: a partition's records are first written in the order in which the relay sent them. A
 * record is answered only when Kafka has it, or when it is known to be undeliverable.
 *
 * A record passes through these files of sender/dispatch/:
 *
 *   topics.h      holds it, by topic and partition
 *   serializer.h  gives it its schema's id, if its format needs a registry
 *   metadata.h    finds out whether its topic exists, and creation.h has a missing one created
 *   batches.h     decides when it may leave, and pool.h through which producer
 *   recovery.h    takes its delivery report, and classify_failure.h judges a refusal
 *   watch.h       notices from its offset if a captured table's topic was made anew
 *   replies.h     answers the relay
 *
 * For example, A1 and A2 come for a topic that is missing, and then B1 for one that exists. B1 is
 * delivered at once. A1 and A2 wait, while metadata.h asks again four times a second. Once someone
 * has created the topic, A1 is sent, and then A2.
 *
 * With exactly_once, transactions.h drives all this, and decides when a record is admitted.
 */
#ifndef PGLSN_SENDER_DISPATCH_DISPATCHER_H
#define PGLSN_SENDER_DISPATCH_DISPATCHER_H

#include "sender/dispatch/state.h"

extern void dispatcher_init(Dispatch *dispatch, const Config *config, Failure *failure);

/* Holds a record, and begins to look its topic up. It is not sent until it is admitted. */
extern HeldRecord *dispatcher_receive(Dispatch *dispatch, const RecordMessage *message);

/*
 * Lets a held record go on towards Kafka. Returns its partition, or NULL if it has none yet. In
 * that case the record may have been rejected and freed.
 */
extern Partition *dispatcher_admit(Dispatch *dispatch, HeldRecord *record);

/*
 * Takes the producers' delivery reports. `own` is the record for the position topic, which is no
 * event: it only gets its outcome.
 */
extern void dispatcher_poll(Dispatch *dispatch, const ProduceMessage *own);

/* Takes answers about topics and sees to the timers. Call it before each round of sending. */
extern void dispatcher_tend(Dispatch *dispatch);

/* For how long nothing is due, unless a report or an answer comes. */
extern int64_t dispatcher_rest_us(const Dispatch *dispatch);

/* Rejects the blocked record, if it is this one. */
extern void dispatcher_skip(Dispatch *dispatch, const EventId *id);

/* Rejects a topic's admitted records. Those in flight are recalled, and count in `skipped`. */
extern void dispatcher_skip_topic(Dispatch *dispatch, Topic *topic);

/* Frees every admitted record, and does not tell the relay. */
extern void dispatcher_drop_all(Dispatch *dispatch);

/*
 * Call it after an abort. Kafka can refuse a transaction for lack of the right to write to a topic,
 * without naming the topic. If it was so `denied`, each topic whose records were withdrawn becomes
 * a suspect, and a sole suspect counts as forbidden.
 */
extern void dispatcher_note_abort(Dispatch *dispatch, bool denied);

/* The earliest record that has waited `patience_us` for its topic, or waits for a person. */
extern const HeldRecord *dispatcher_stuck_record(const Dispatch *dispatch, int64_t patience_us);

#define TROUBLE_TEXT_SIZE 1536

/* Words what keeps records from Kafka, if anything does, for the relay's state. */
extern ProblemCode dispatcher_trouble(const Dispatch *dispatch, char *text, size_t size);

/* Packs Status.topic_troubles: some thousands at most, those that have been busy longest first. */
extern void dispatcher_list_troubles(const Dispatch *dispatch, ByteQueue *out);

#endif
