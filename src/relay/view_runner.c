/*
 * The limit is on CPU time. A busy or suspended machine must not make dead letters of good rows.
 */
#include "postgres.h"

#include <sys/time.h>

#include "access/xact.h"
#include "miscadmin.h"

#include "relay/view_runner.h"
#include "server/fixed_settings.h"
#include "server/sql.h"

#define TICK_US 100000
#define TICKS_FOR_ANY_ROW 10
#define BYTES_PER_FURTHER_TICK (1000 * 1000)

static bool in_transaction;
static volatile sig_atomic_t ticked;	 /* since the last rest */
static volatile sig_atomic_t ticks_left; /* for the row, or 0 between two */
static volatile sig_atomic_t out_of_time;

static void
on_tick(SIGNAL_ARGS)
{
	ticked = true;
	if (ticks_left > 0 && --ticks_left == 0)
		out_of_time = QueryCancelPending = InterruptPending = true;
}

static void
begin(void)
{
	static bool prepared;

	if (!prepared)
	{
		struct itimerval ticks = {{0, TICK_US}, {0, TICK_US}};

		fixed_settings_pin();
		pqsignal(SIGPROF, on_tick);
		if (setitimer(ITIMER_PROF, &ticks, NULL) != 0)
			elog(ERROR, "could not set a timer: %m");
		prepared = true;
	}
	sql_begin();
	in_transaction = true;
}

static int
ticks_for(const Row *row)
{
	size_t size = 0;

	for (int i = 0; i < row->shape->column_count; i++)
		size += row->values[i].length;
	return TICKS_FOR_ANY_ROW + 1 + (int) (size / BYTES_PER_FURTHER_TICK);
}

/* Returns whether the time ran out. An expression that finished just then has done no harm. */
static bool
stop_clock(void)
{
	ticks_left = 0;
	if (!out_of_time)
		return false;
	out_of_time = QueryCancelPending = false;
	return true;
}

bool
view_runner_apply(Evaluation *evaluation, const Row *row, Record *record)
{
	MemoryContext context = CurrentMemoryContext;
	volatile bool sent = true;

	if (!in_transaction)
		begin();
	PG_TRY();
	{
		ticks_left = ticks_for(row);
		sent = evaluation_apply(evaluation, row, record);
		stop_clock();
	}
	PG_CATCH();
	{
		const char *reason = stop_clock() ? "it ran for too long" : NULL;

		MemoryContextSwitchTo(context);
		if (!reason && !(reason = evaluation_blame(CopyErrorData())))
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
	ticked = false;
}

bool
view_runner_has_had_its_turn(void)
{
	return ticked;
}
