/*
 * The counts that the views and the metrics show: events, bytes and latency, in all and by topic.
 */
#ifndef PGLSN_RELAY_DELIVER_TALLY_H
#define PGLSN_RELAY_DELIVER_TALLY_H

#include "relay/deliver/buffer.h"
#include "server/lists.h"

extern void tally_received(void);
extern void tally_heartbeat(void);
extern void tally_delivered(const Event *event, TimestampTz now);
extern void tally_dead_letter(const Event *event);

/*
 * Keeps dead_letters_waiting true to the table, from which sessions delete as well. It counts the
 * rows only if that is due, and waits for no lock.
 */
extern void tally_count_letters(void);

/*
 * Deliveries inside a Kafka transaction count only if it commits. So they gather apart from the
 * other counts, and are published at a commit or forgotten after an abort.
 */
extern void tally_publish_deliveries(void);
extern void tally_forget_deliveries(void);

/* The deliveries that have gathered so, by topic. */
typedef void (*TallyVisit)(void *argument, const char *topic, uint64 events,
						   TimestampTz first_commit_at);
extern bool tally_has_provisional(void);
extern void tally_visit_provisional(TallyVisit visit, void *argument);

/* Shows the list of all captured tables' CaptureState to the metrics. Call it outside a
 * transaction. */
extern void tally_captures(const List *states);

extern void tally_progress(const EventBuffer *buffer, XLogRecPtr received, XLogRecPtr confirmed,
						   TimestampTz oldest_commit);

#endif
