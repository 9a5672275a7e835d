/*
 * What the relay tells the world: its entry in shared memory, pg_stat_activity and the log.
 *
 * Counts gather here, where any callback may add to them, and go out in report_progress().
 */
#ifndef PGLSN_REPORT_H
#define PGLSN_REPORT_H

#include "relay/buffer.h"

/* One topic's counts since they were last published. */
typedef struct Tally
{
	const char *topic;
	uint64 events;
	uint64 bytes;
	struct Tally *next_changed;
	int place; /* in RelayCounters.topics when last seen there */
} Tally;

/* This process's entry, which stays its own until it exits. */
extern SharedRelay *report_entry;

/* All is well, or the relay waits for what `note` says. */
extern void report_state(RelayState state, const char *note);

/*
 * The relay is retrying or blocked. Trouble of the same `kind` is logged only now and then, however
 * its text varies.
 */
extern void report_trouble(RelayState state, const char *kind, const char *text);
extern void report_error(const ErrorData *error);
extern void report_blocked_event(const Event *event);

extern void report_slot(const char *slot, const char *plugin);
extern void report_brokers(const BrokerStats *brokers, int count);

extern void report_received(void);
extern void report_heartbeat(void);
extern void report_delivered(Tally *tally, const Event *event, TimestampTz now);
extern void report_dead_letter(const Event *event);
extern void report_letters_waiting(uint64 count);

/* Deliveries inside a Kafka transaction do not count until it commits. */
extern void report_progress(const EventBuffer *buffer, XLogRecPtr received, XLogRecPtr confirmed,
							TimestampTz oldest_commit, bool with_deliveries);

#endif
