/*
 * The counts that the views and the metrics show: events, bytes and latency, in all and by topic.
 */
#ifndef PGLSN_RELAY_DELIVER_TALLY_H
#define PGLSN_RELAY_DELIVER_TALLY_H

#include "relay/deliver/buffer.h"

extern void tally_received(void);
extern void tally_heartbeat(void);
extern void tally_delivered(const Event *event, TimestampTz now);
extern void tally_dead_letter(const Event *event);
extern void tally_letters_waiting(uint64 count);

/* Deliveries inside a Kafka transaction do not count until it commits, so they go out apart. */
extern void tally_publish_deliveries(void);
extern void tally_forget_deliveries(void);

extern void tally_progress(const EventBuffer *buffer, XLogRecPtr received, XLogRecPtr confirmed,
						   TimestampTz oldest_commit);

#endif
