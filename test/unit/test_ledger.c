#include "common/backoff.h"
#include "relay/deliver/ledger.h"
#include "unit.h"

#define STEPS 300
#define START 1000

/* The whole stream as it was read: an event, or a resume point where `lsn` is set. */
typedef struct Item
{
	LedgerEntry entry;
	uint64_t lsn;
	bool settled;
	bool is_queued;
} Item;

static EventId
id_of(int index)
{
	return (EventId){.commit_lsn = 1 + (uint64_t) index / 7, .row_lsn = (uint64_t) index};
}

/* The highest resume point that has no unsettled event before it. */
static uint64_t
safe_lsn(const Item *items, int count)
{
	uint64_t safe = START;

	for (int i = 0; i < count && (items[i].lsn || items[i].settled); i++)
		safe = items[i].lsn > safe ? items[i].lsn : safe;
	return safe;
}

/* What a relay leaves for its successor must name exactly the settled events. */
static void
check_what_is_left(const Ledger *ledger, const Item *items, int count)
{
	SettledRun runs[STEPS];
	size_t run_count = ledger_settled_runs(ledger, runs);

	for (int i = 0; i < count; i++)
	{
		EventId id = id_of(i);
		bool covered = event_id_compare(&id, &ledger->done.last_event) <= 0;

		for (size_t run = 0; run < run_count; run++)
			covered |= event_id_compare(&id, &runs[run].after) > 0 &&
					   event_id_compare(&id, &runs[run].through) <= 0;
		EXPECT(items[i].lsn || items[i].is_queued || covered == items[i].settled);
	}
}

static void
settle(Ledger *ledger, Item *item)
{
	if (!item->lsn && !item->settled)
		ledger_settle(ledger, &item->entry);
	item->settled = true;
}

static void
run_one_stream(void)
{
	Item items[STEPS] = {0};
	uint64_t lsn = START;
	int count = 0;
	Ledger ledger;

	ledger_init(&ledger, START, (EventId){0});
	for (int step = 0; step < STEPS; step++)
	{
		uint64_t choice = unit_random(10);

		if ((items[count].is_queued = choice == 0))
			ledger_add(&ledger, &items[count].entry, (EventId){.commit_lsn = EVENT_ID_QUEUED | 1});
		else if (choice < 4)
			ledger_add(&ledger, &items[count].entry, id_of(count));
		else if (choice < 6) /* a keepalive can be behind what came before it */
			ledger_add_resume_point(&ledger,
									items[count].lsn = (lsn += unit_random(50)) - unit_random(40));
		else if ((items[count].settled = choice == 6))
			ledger_pass(&ledger, id_of(count));
		count += choice <= 6;
		for (int i = 0; choice > 6 && i < 4 && count > 0; i++)
			settle(&ledger, &items[unit_random((uint64_t) count)]);
		EXPECT(ledger.done.resume_lsn == safe_lsn(items, count));
	}
	check_what_is_left(&ledger, items, count);
	for (int i = count - 1; i >= 0; i--)
		settle(&ledger, &items[i]);
	EXPECT(ledger.unsettled.length == 0 && ledger.done.resume_lsn == safe_lsn(items, count));
}

TEST(ledger_matches_its_model)
{
	for (int i = 0; i < 1000; i++)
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
		int wait = backoff_ms(failures, 5000, (uint32_t) unit_random(UINT32_MAX));

		EXPECT(wait >= 2500 && wait <= 5000);
	}
}
