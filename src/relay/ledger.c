#include "postgres.h"

#include "relay/ledger.h"

void
ledger_init(Ledger *ledger, XLogRecPtr start)
{
	*ledger = (Ledger){.confirmable = start};
}

void
ledger_add(Ledger *ledger, LedgerEntry *entry)
{
	*entry = (LedgerEntry){0};
	if (ledger->tail)
		ledger->tail->next = entry;
	else
		ledger->head = entry;
	ledger->tail = entry;
	ledger->count++;
}

void
ledger_mark(Ledger *ledger, XLogRecPtr lsn)
{
	XLogRecPtr *mark = ledger->tail ? &ledger->tail->mark : &ledger->confirmable;

	*mark = Max(*mark, lsn);
}

LedgerEntry *
ledger_retire(Ledger *ledger)
{
	LedgerEntry *entry = ledger->head;

	if (!entry || !entry->settled)
		return NULL;
	if (!(ledger->head = entry->next))
		ledger->tail = NULL;
	ledger->count--;
	ledger->confirmable = Max(ledger->confirmable, entry->mark);
	return entry;
}
