/*
 * Drops the slot that the relay left on a former primary.
 *
 * A standby synchronises no slot at all while it has one of its own with the name of one of the
 * primary's. So after the first switchover the former primary could not take the relay back, and
 * its slot would hold WAL for ever. Operators such as CloudNativePG do not drop it.
 *
 * The slot goes only once the replicated table `installation` shows that a relay has started on a
 * later timeline. That relay either has the synchronised slot with the same backlog, or a person
 * has accepted the gap there. Until then this slot may be the only way to those events: the server
 * may be promoted again, or the new primary may be blocked because the slot never reached it.
 *
 * The launcher is connected to no database, so it starts a worker to read that table.
 */
#ifndef PGLSN_LAUNCHER_LEFTOVER_SLOT_H
#define PGLSN_LAUNCHER_LEFTOVER_SLOT_H

#include "postmaster/bgworker.h"

#include "common/clock.h"

typedef struct LeftoverSlot
{
	BackgroundWorkerHandle *worker;
	int attempts;
	Instant due;
} LeftoverSlot;

/* For the launcher of a standby, to call often for each listed database. */
extern void leftover_slot_tend(LeftoverSlot *leftover, Oid database, Instant now);

extern PGDLLEXPORT void pglsn_kafka_leftover_slot_main(Datum database);

#endif
