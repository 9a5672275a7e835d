/*
 * Whose fault it is when a topic refuses a record's timestamp, as message.timestamp.before.max.ms
 * does with any backlog that is old enough.
 *
 * The commit time is the relay's choice and never the event's fault: once a topic has refused one,
 * the events that had committed by then go to it with the time of their sending. A timestamp from
 * the row is never replaced. It is the event's fault only if the topic would have refused it at the
 * commit already.
 */
#ifndef PGLSN_TIMESTAMPS_H
#define PGLSN_TIMESTAMPS_H

#include "relay/buffer.h"

/* Takes over what earlier relays learnt, and leaves what this one learns to the next. */
extern void timestamps_init(void);

/* Sets the record's timestamp, for an event that is about to be sent. */
extern void timestamps_stamp(Event *event, TimestampTz now);

/*
 * Takes an event whose timestamp the relay chose and a broker refused. False if it had the present
 * time already. Safe in a callback.
 */
extern bool timestamps_note_refusal(const Event *event, TimestampTz now);

/* Takes an event whose own timestamp was refused, and sets `overdue`. It may ask a broker. */
extern void timestamps_judge(Event *event, Producer *producer, TimestampTz now);

/* Why such an event cannot be delivered. */
extern char *timestamps_reason(const Event *event);

#endif
