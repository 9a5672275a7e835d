/*
 * Turns events that are settled in any order into the LSN that is safe to confirm.
 *
 * Entries are added in the order of the stream. A mark is a position at which the stream could
 * resume: the end of a commit, or a keepalive between transactions. It is safe once every entry
 * added before it has been settled. A settled entry leaves at once, and hands what it knew to the
 * one before it, so one that waits keeps no other in memory. The ledger does no I/O and allocates
 * nothing. A queued event holds back the marks like any other, but its id is no place to resume at.
 */
#ifndef PGLSN_RELAY_DELIVER_LEDGER_H
#define PGLSN_RELAY_DELIVER_LEDGER_H

#include "common/chain.h"
#include "common/event_id.h"

/* What is done with, after one unsettled entry and before the next. */
typedef struct LedgerStretch
{
	uint64_t mark;
	EventId last_event;
} LedgerStretch;

typedef struct LedgerEntry
{
	ChainLink link;
	EventId id;
	LedgerStretch after;
} LedgerEntry;

typedef struct Ledger
{
	Chain unsettled;
	LedgerStretch done; /* before the first of them; it never goes back */
} Ledger;

/* The events after `after`, up to and with `through`, are done with. */
typedef struct SettledRun
{
	EventId after;
	EventId through;
} SettledRun;

#define LEDGER_ENTRY_OF(entry_link) CHAIN_MEMBER(LedgerEntry, link, entry_link)

extern void ledger_init(Ledger *ledger, uint64_t start, EventId last_event);
extern void ledger_add(Ledger *ledger, LedgerEntry *entry, EventId id);
extern void ledger_mark(Ledger *ledger, uint64_t lsn);

/* Notes an event that needs no entry, since an earlier relay settled it. */
extern void ledger_pass(Ledger *ledger, EventId id);
extern void ledger_settle(Ledger *ledger, LedgerEntry *entry);

/* Fills in a run for each unsettled entry that has settled ones after it, and returns how many. */
extern size_t ledger_settled_runs(const Ledger *ledger, SettledRun *runs);

#endif
