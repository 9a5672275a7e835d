/*
 * The events that an earlier relay settled beyond its position, while one before them had to wait.
 *
 * For example, event 1 waits for a missing topic, and events 2 to 90,000 of other topics are
 * delivered. The position stays before event 1, so after a restart the slot gives all of them
 * again. A relay that stops therefore writes the *run* "after 1, through 90,000" to the position
 * file's appendix, and its successor sends only event 1.
 *
 * Invariant: a run holds only events that were settled, in this history of the WAL. Losing runs, as
 * in a crash, costs duplicates and never an event. So where there is any doubt, they are ignored.
 *
 * Version 1 of the appendix: the version 32, count 32, the fingerprint 32 of the last run's last
 * commit, and for each run its two ends as commit LSN 64, row LSN 64 and index 32.
 */
#ifndef PGLSN_RELAY_DELIVER_SETTLED_H
#define PGLSN_RELAY_DELIVER_SETTLED_H

#include "relay/deliver/ledger.h"
#include "server/position_file.h"

typedef struct Settled
{
	SettledRun *runs;
	size_t count;
	size_t next; /* the first that the stream has not passed */
} Settled;

extern void settled_load(Settled *settled, const PositionFile *file);

/* Whether an earlier relay settled this event. Ask in the order of the stream. */
extern bool settled_has(Settled *settled, const EventId *id);

/* Saves the ledger's runs, and the loaded ones that the stream has not passed yet. */
extern void settled_save(const Settled *settled, const Ledger *ledger, const PositionFile *file);

#endif
