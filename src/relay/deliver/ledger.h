/*
 * Turns events that are settled in any order into the position that is safe to confirm.
 *
 * An event is *settled* when Kafka has it, or its dead letter is safely stored. Partitions answer
 * at their own pace, so that happens out of order. But the slot has one position, and never gives
 * again what lies before it. A *resume point* is a position at which the stream could start again:
 * the end of a commit, or a keepalive between transactions.
 *
 * Invariant: done.resume_lsn is the highest resume point with no unsettled event before it, and
 * never goes back. Nothing beyond it is ever confirmed.
 *
 * For example, commit 100 has the events A and B, and commit 200 has C:
 *
 *                  unsettled, each with what follows it   done.resume_lsn
 *   all are read   A, B (100), C (200)                    0
 *   C is settled   A, B (200)                             0
 *   A is settled   B (200)                                0, and done.last_event is A
 *   B is settled                                          200
 *
 * A settled entry leaves at once, and hands what followed it to the entry before it. So one event
 * that waits for days keeps no other in memory. done.last_event lets a relay that restarts in the
 * middle of a commit pass over what is delivered.
 *
 * A queued event (EVENT_ID_QUEUED) holds the position back like any other, but has no place in the
 * WAL, so it never becomes last_event.
 */
#ifndef PGLSN_RELAY_DELIVER_LEDGER_H
#define PGLSN_RELAY_DELIVER_LEDGER_H

#include "common/chain.h"
#include "common/event_id.h"

/* The highest resume point and the last event between one unsettled entry and the next. */
typedef struct LedgerStretch
{
	uint64_t resume_lsn;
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
	LedgerStretch done; /* before the first unsettled entry */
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
extern void ledger_add_resume_point(Ledger *ledger, uint64_t lsn);

/* Notes an event that needs no entry, since an earlier relay settled it. */
extern void ledger_pass(Ledger *ledger, EventId id);
extern void ledger_settle(Ledger *ledger, LedgerEntry *entry);

/* Fills in a run for each unsettled entry that has settled ones after it, and returns how many. */
extern size_t ledger_settled_runs(const Ledger *ledger, SettledRun *runs);

#endif
