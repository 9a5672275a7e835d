/*
 * flush(), restart(), reset_slot() and drop_slot().
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "api/requests.h"
#include "catalog/installation.h"

#include "server/slot.h"

PG_FUNCTION_INFO_V1(pglsn_kafka_flush);
PG_FUNCTION_INFO_V1(pglsn_kafka_restart);
PG_FUNCTION_INFO_V1(pglsn_kafka_reset_slot);
PG_FUNCTION_INFO_V1(pglsn_kafka_drop_slot);

/* An interval's fields can differ in sign, and their sum can overflow any integer. */
static Instant
deadline_after(const Interval *timeout)
{
	double days = (double) timeout->month * DAYS_PER_MONTH + timeout->day;
	double microseconds = days * USECS_PER_DAY + (double) timeout->time;

	if (microseconds >= (double) (INSTANT_NEVER / 2))
		return INSTANT_NEVER;
	return clock_now() + (int64) Max(microseconds, 0);
}

Datum
pglsn_kafka_flush(PG_FUNCTION_ARGS)
{
	Instant deadline = deadline_after(PG_GETARG_INTERVAL_P(0));

	shared_require();
	PG_RETURN_BOOL(requests_flush(deadline));
}

Datum
pglsn_kafka_restart(PG_FUNCTION_ARGS)
{
	Instant deadline = requests_deadline(ANSWER_TIMEOUT_MS);
	RelayView view;
	uint64 ticket;

	requests_find_relay(&view);

	/* The transaction may hold the ALTER DATABASE that the new relay is meant to see. */
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
	{
		requests_after_commit(AFTER_COMMIT_RESTART);
		PG_RETURN_VOID();
	}
	ticket = ++requests_begin()->restart.asked;
	requests_end();
	while (requests_view(&view) && view.control.restart.done < ticket && requests_pause(deadline))
		continue;
	PG_RETURN_VOID();
}

static void
leave_reset(int code, Datum argument)
{
	RelayControl *control = requests_begin();

	control->reset_callers = Max(control->reset_callers - 1, 0);

	/* The relay may be at work on it. */
	if (control->reset_callers == 0 && request_pending(&control->reset_slot))
		control->restart.asked++;
	requests_end();
}

static void
await_reset(uint64 ticket, uint64 failures)
{
	RelayView view;

	for (requests_view_or_fail(&view); view.control.reset_slot.done < ticket;
		 requests_view_or_fail(&view))
	{
		if (view.control.failures > failures)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the relay could not reset its slot"),
					errdetail_internal("%s", view.last_error),
					errhint("Mend that, then call pglsn_kafka.reset_slot() again."));
		requests_pause(INSTANT_NEVER);
	}
}

Datum
pglsn_kafka_reset_slot(PG_FUNCTION_ARGS)
{
	RelayControl *control;
	RelayView view;
	uint64 ticket, failures;

	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("reset_slot() cannot run in a transaction that has written"),
				errdetail("A new slot waits for every such transaction to end."),
				errhint("Commit first."));
	requests_find_relay(&view);
	control = requests_begin();
	ticket = ++control->reset_slot.asked;
	control->reset_callers++;
	failures = control->failures;
	control->restart.asked++;
	requests_end();

	/* A request left behind would one day accept a gap that no one had looked at. */
	PG_ENSURE_ERROR_CLEANUP(leave_reset, 0);
	await_reset(ticket, failures);
	PG_END_ENSURE_ERROR_CLEANUP(leave_reset, 0);
	leave_reset(0, 0);
	PG_RETURN_VOID();
}

Datum
pglsn_kafka_drop_slot(PG_FUNCTION_ARGS)
{
	Instant deadline = requests_deadline(5000);
	Installation installation;
	SlotInfo slot;

	PreventCommandIfReadOnly("drop_slot()");
	requests_hold_relay(MyDatabaseId);
	if (!installation_read(&installation))
		PG_RETURN_VOID();
	while (slot_inspect(installation.slot, &slot) && slot.database == MyDatabaseId &&
		   !slot_try_drop(installation.slot))
		if (!requests_pause(deadline))
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("slot \"%s\" is in use by process %d", installation.slot, slot.active_pid),
				errhint("Stop the other reader first."));
	installation.status = INSTALLATION_DROPPED;
	installation_write(&installation);
	PG_RETURN_VOID();
}
