/*
 * What the relay tells the world: its entry in shared memory, pg_stat_activity and the log.
 */
#ifndef PGLSN_WORKER_REPORT_H
#define PGLSN_WORKER_REPORT_H

#include "server/compat.h"
#include "server/problem.h"
#include "server/shared.h"
#include "server/slot.h"

/* This process's entry, which stays its own until it exits. */
extern SharedRelay *report_entry;

/* Sets report_entry. The launcher calls it too, to report for a database that has no relay. */
extern void report_use_entry(SharedRelay *entry);

/*
 * All is well, or the relay waits for what `note` says. A failure stays on view in place of
 * `starting` and `streaming` for as long as worker/probation.h says.
 */
extern void report_state(RelayState state, const char *note);

/* The relay reads, and has nowhere to send. A failure stays on view in the same way. */
extern void report_no_brokers(void);

/*
 * The only way into `retrying` and `blocked`; the problem's effect says which. While one problem
 * lasts it is logged every five minutes. A relay that is retrying may word it differently each
 * time, so there the code says whether it is the same one.
 */
extern void report_problem(const Problem *problem);

/* The same, for the error that ends this relay. */
extern void report_error(const ErrorData *error);

extern void report_blocked_event(const EventId *id);

extern void report_source(bool is_remote);
extern void report_new_wal(void); /* in which the LSNs that were published mean nothing */
extern void report_remote(XLogRecPtr wal_end, const SlotInfo *slot); /* which may be NULL */
extern void report_slot(const char *slot, const char *plugin);
extern void report_brokers(const BrokerStats *brokers, int count);

/* The relay has taken a turn of its main loop, and has published its position. */
extern void report_turn(void);

#endif
