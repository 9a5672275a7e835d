/*
 * The events that an earlier relay settled beyond its position, while one before them had to wait.
 * A relay that stops leaves them in the position file's appendix, so that the next repeats none.
 *
 * Version 1: count 32, the fingerprint 32 of the last run's last commit, and for each run its two
 * ends as commit LSN 64, row LSN 64 and index 32.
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

/* Ask in the order of the stream. */
extern bool settled_has(Settled *settled, const EventId *id);

/* Saves the ledger's runs, and the loaded ones that the stream has not passed yet. */
extern void settled_save(const Settled *settled, const Ledger *ledger, const PositionFile *file);

#endif
