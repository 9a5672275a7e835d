#include "postgres.h"

#include "access/xact.h"

#include "relay/read/view_caches.h"
#include "relay/read/view_runner.h"
#include "server/budget.h"
#include "server/fixed_settings.h"
#include "server/sql.h"

#define TURN_MS 100

static bool in_transaction;
static unsigned rested_at;	/* in ticks of server/budget.h */
static unsigned trimmed_at; /* likewise */

static void
begin(void)
{
	static bool prepared;

	if (!prepared)
		fixed_settings_pin();
	prepared = true;
	sql_begin();
	in_transaction = true;
}

bool
view_runner_apply(Evaluation *evaluation, const Row *row, Record *record)
{
	MemoryContext context = CurrentMemoryContext;
	volatile bool sent = true;

	if (!in_transaction)
		begin();
	if (trimmed_at != budget_ticks())
	{
		view_caches_trim();
		trimmed_at = budget_ticks();
	}
	PG_TRY();
	{
		sent = evaluation_apply(evaluation, row, record);
	}
	PG_CATCH();
	{
		const char *reason;

		MemoryContextSwitchTo(context);
		if (!(reason = evaluation_blame(CopyErrorData())))
			PG_RE_THROW();
		FlushErrorState();
		AbortCurrentTransaction();
		in_transaction = false;
		MemoryContextSwitchTo(context);
		evaluation_hold_row(evaluation, row, reason, record);
	}
	PG_END_TRY();
	return sent;
}

void
view_runner_rest(void)
{
	if (in_transaction)
		sql_commit();
	in_transaction = false;
	rested_at = budget_ticks();
}

bool
view_runner_has_had_its_turn(void)
{
	return budget_ticks() - rested_at >= TURN_MS / BUDGET_TICK_MS;
}
