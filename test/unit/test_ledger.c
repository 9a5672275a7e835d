#include "postgres.h"

#include "common/backoff.h"
#include "relay/ledger.h"
#include "unit.h"

#define STEPS 300
#define START 1000

/* The whole stream as it was read: an entry, or a mark where `lsn` is set. */
typedef struct Item
{
	LedgerEntry entry;
	XLogRecPtr lsn;
	bool settled;
} Item;

/* The highest mark that has no unsettled entry before it. */
static XLogRecPtr
model(const Item *items, int count)
{
	XLogRecPtr safe = START;

	for (int i = 0; i < count && (items[i].lsn || items[i].settled); i++)
		safe = Max(safe, items[i].lsn);
	return safe;
}

static void
settle(Item *item)
{
	if (!item->lsn && !item->settled)
		ledger_settle(&item->entry);
	item->settled = true;
}

static void
run_one_stream(void)
{
	Item items[STEPS] = {0};
	XLogRecPtr lsn = START, last = START;
	int count = 0;
	Ledger ledger;

	ledger_init(&ledger, START);
	for (int step = 0; step < STEPS; step++)
	{
		uint64 choice = unit_random(10);

		if (choice < 3)
			ledger_add(&ledger, &items[count++].entry);
		else if (choice < 5) /* a keepalive can be behind what came before it */
			ledger_mark(&ledger, items[count++].lsn = (lsn += unit_random(50)) - unit_random(40));
		else if (choice < 9)
			for (int i = 0; i < 4 && count > 0; i++)
				settle(&items[unit_random(count)]);
		else
		{
			while (ledger_retire(&ledger))
				continue;
			EXPECT(ledger_confirmable_lsn(&ledger) == model(items, count));
		}
		EXPECT(ledger_confirmable_lsn(&ledger) <= model(items, count));
		EXPECT(ledger_confirmable_lsn(&ledger) >= last);
		last = ledger_confirmable_lsn(&ledger);
	}
	for (int i = 0; i < count; i++)
		settle(&items[i]);
	while (ledger_retire(&ledger))
		continue;
	EXPECT(ledger.count == 0 && ledger_confirmable_lsn(&ledger) == model(items, count));
}

TEST(ledger_matches_its_model)
{
	for (int i = 0; i < 2000; i++)
		run_one_stream();
}

TEST(backoff_grows_within_bounds)
{
	EXPECT(backoff_ms(0, 5000, 7) == 0);
	EXPECT(backoff_ms(1, 5000, 0) == 100);
	EXPECT(backoff_ms(4, 5000, 0) == 800);
	EXPECT(backoff_ms(4, 5000, 400) == 400);
	for (int failures = 7; failures < 1000; failures++)
	{
		int wait = backoff_ms(failures, 5000, (uint32) unit_random(PG_UINT32_MAX));

		EXPECT(wait >= 2500 && wait <= 5000);
	}
}
