/*
 * Takes events to Kafka in order, and finds out whose fault a failure is.
 *
 * A broker refuses a whole batch for one record. If it was for size, batches are halved until
 * they fit or the record has one to itself. Otherwise its events become suspects and are sent again
 * one at a time. Only an event that fails alone is convicted, and goes to the catalog writer or
 * blocks the relay, as on_error says. No other failure ever convicts, nor does a timestamp that is
 * not the event's fault; see relay/timestamps.h.
 *
 * Without transactions, a failure stops the producer and a new one sends again all that was not
 * acknowledged. With them, a failure spoils all that the transaction holds, so the dispatcher only
 * tries the suspects, in transactions that are thrown away, and the relay then starts over.
 */
#ifndef PGLSN_DISPATCHER_H
#define PGLSN_DISPATCHER_H

#include "relay/buffer.h"

/* Starts a producer, unless no brokers are set. */
extern void dispatcher_init(EventBuffer *buffer, ProducerConfig config);
extern Producer *dispatcher_producer(void);

/* Whether any broker has answered this relay yet. */
extern bool dispatcher_was_answered(void);

/* Whether it takes more events; not while one blocks it. */
extern bool dispatcher_is_open(void);
extern void dispatcher_add(Event *event);

/* Takes the producer's reports. */
extern void dispatcher_poll(TimestampTz now);

/*
 * Recovers from a failure, or sends what may be sent: at once, unless there is a backlog. Returns
 * whether to call again without waiting.
 */
extern bool dispatcher_work(TimestampTz now, bool backlog);

/* Whether every event given to it is delivered or with the catalog writer. */
extern bool dispatcher_is_idle(void);
extern bool dispatcher_all_sent(void);
extern int dispatcher_in_flight(void);

/* The first event that is held by on_error = stop, or NULL. */
extern Event *dispatcher_blocked_event(void);

/* Makes that event a dead letter. False if it is in flight just now. */
extern bool dispatcher_skip(void);

/* The first event that waits for its topic or for a person, or NULL. */
extern const Event *dispatcher_stuck_event(void);

/* What keeps events from Kafka, or NULL. *kind is the same while the trouble is. */
extern char *dispatcher_trouble(TimestampTz now, const char **kind);

/* With transactions: whether a failure awaits an abort, its kind, and what follows the abort. */
extern bool dispatcher_has_failed(void);
extern bool dispatcher_blames_events(void);
extern bool dispatcher_has_suspects(void);
extern void dispatcher_try_suspects(void);

/* With transactions: sends what is no event. Its outcome is OUTCOME_QUEUE_FULL until reported. */
extern bool dispatcher_send_own(ProducerTopic *topic, Parcel *parcel);

/* The batch size that the refusals so far call for, or 0. */
extern int dispatcher_batch_bytes(void);

#endif
