/*
 * Takes records to Kafka in order, and keeps each topic's and each partition's trouble to itself.
 * It does no I/O and never waits: sender/dispatch/metadata.h finds out where a record goes,
 * sender/dispatch/batches.h when it may leave, and sender/dispatch/pool.h through which producer.
 */
#ifndef PGLSN_SENDER_DISPATCH_DISPATCHER_H
#define PGLSN_SENDER_DISPATCH_DISPATCHER_H

#include "sender/dispatch/state.h"

extern void dispatcher_init(Dispatch *dispatch, const Config *config, Failure *failure);

/* Holds a record, and begins to find out about its topic. */
extern HeldRecord *dispatcher_receive(Dispatch *dispatch, const RecordMessage *message);

/* Returns where it was placed. If that is NULL, it may have been rejected and freed. */
extern Partition *dispatcher_admit(Dispatch *dispatch, HeldRecord *record);

/* Takes the producers' reports. One for `own`, which is no event, only gets its outcome. */
extern void dispatcher_poll(Dispatch *dispatch, const ProduceMessage *own);

/* Takes answers about topics and sees to the timers. Call it before each round of sending. */
extern void dispatcher_tend(Dispatch *dispatch);

/* For how long nothing is due, unless a report or an answer comes. */
extern int64_t dispatcher_rest_us(const Dispatch *dispatch);

/* Rejects the blocked record, if it is this one. */
extern void dispatcher_skip(Dispatch *dispatch, const EventId *id);

/* Rejects a topic's admitted records. Those in flight are recalled, and count in `skipped`. */
extern void dispatcher_skip_topic(Dispatch *dispatch, Topic *topic);

/* Drops every admitted record without a word. */
extern void dispatcher_drop_all(Dispatch *dispatch);

/*
 * After an abort. If the transaction was `denied` a topic, that is one of those whose records were
 * withdrawn: they become suspects, and if there is only one, it is the one.
 */
extern void dispatcher_note_abort(Dispatch *dispatch, bool denied);

/* The earliest record that has waited `patience_us` for its topic, or waits for a person. */
extern const HeldRecord *dispatcher_stuck_record(const Dispatch *dispatch, int64_t patience_us);

/* What keeps records from Kafka. */
extern ProblemCode dispatcher_trouble(const Dispatch *dispatch, char *text, size_t size);

#endif
