/*
 * Turns events that are settled in any order into the LSN that is safe to confirm.
 *
 * Entries are added in the order of the stream. A mark is a position at which the stream could
 * resume: the end of a commit, or a keepalive between transactions. It is safe once every entry
 * added before it has been settled and retired. The ledger does no I/O and allocates nothing.
 */
#ifndef PGLSN_LEDGER_H
#define PGLSN_LEDGER_H

#include "access/xlogdefs.h"

typedef struct LedgerEntry
{
	struct LedgerEntry *next;
	XLogRecPtr mark; /* the highest between this entry and the next */
	bool settled;
} LedgerEntry;

typedef struct Ledger
{
	LedgerEntry *head;
	LedgerEntry *tail;
	uint64 count;
	XLogRecPtr confirmable;
} Ledger;

extern void ledger_init(Ledger *ledger, XLogRecPtr start);
extern void ledger_add(Ledger *ledger, LedgerEntry *entry);
extern void ledger_mark(Ledger *ledger, XLogRecPtr lsn);

static inline void
ledger_settle(LedgerEntry *entry)
{
	entry->settled = true;
}

/* Removes and returns the oldest entry if it is settled. */
extern LedgerEntry *ledger_retire(Ledger *ledger);

/* Never goes back. */
static inline XLogRecPtr
ledger_confirmable_lsn(const Ledger *ledger)
{
	return ledger->confirmable;
}

#endif
