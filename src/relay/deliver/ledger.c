/*
 * The ledger does no I/O and allocates nothing: each entry lies inside its event. Adding and
 * settling take constant time.
 */
#include "postgres.h"

#include "relay/deliver/ledger.h"

static inline void
extend(LedgerStretch *stretch, uint64_t resume_lsn, const EventId *event)
{
	if (resume_lsn > stretch->resume_lsn)
		stretch->resume_lsn = resume_lsn;
	if (event_id_compare(event, &stretch->last_event) > 0)
		stretch->last_event = *event;
}

static inline LedgerStretch *
stretch_after(Ledger *ledger, ChainLink *link)
{
	return link ? &LEDGER_ENTRY_OF(link)->after : &ledger->done;
}

void
ledger_init(Ledger *ledger, uint64_t start, EventId last_event)
{
	*ledger = (Ledger){.done = {start, last_event}};
}

void
ledger_add(Ledger *ledger, LedgerEntry *entry, EventId id)
{
	*entry = (LedgerEntry){.id = id};
	if (!(id.commit_lsn & EVENT_ID_QUEUED))
		entry->after.last_event = id;
	chain_append(&ledger->unsettled, &entry->link);
}

void
ledger_add_resume_point(Ledger *ledger, uint64_t lsn)
{
	extend(stretch_after(ledger, ledger->unsettled.last), lsn, &(EventId){0});
}

void
ledger_pass(Ledger *ledger, EventId id)
{
	extend(stretch_after(ledger, ledger->unsettled.last), 0, &id);
}

void
ledger_settle(Ledger *ledger, LedgerEntry *entry)
{
	extend(stretch_after(ledger, entry->link.previous), entry->after.resume_lsn,
		   &entry->after.last_event);
	chain_remove(&ledger->unsettled, &entry->link);
}

size_t
ledger_settled_runs(const Ledger *ledger, SettledRun *runs)
{
	EventId reached = ledger->done.last_event;
	size_t count = 0;

	for (ChainLink *link = ledger->unsettled.first; link; link = link->next)
	{
		const LedgerEntry *entry = LEDGER_ENTRY_OF(link);

		if (!(entry->id.commit_lsn & EVENT_ID_QUEUED))
			reached = entry->id;
		if (event_id_compare(&entry->after.last_event, &reached) <= 0)
			continue;
		runs[count++] = (SettledRun){reached, entry->after.last_event};
		reached = entry->after.last_event;
	}
	return count;
}
