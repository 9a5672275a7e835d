#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "utils/timestamp.h"

#include "api/requests.h"
#include "compat.h"
#include "source/slot.h"
#include "text/encoding.h"

static int pending_actions;
static bool holding;

bool
requests_view(RelayView *view)
{
	const SharedRelay *relay;

	if (!shared)
		return false;
	shared_lock(LW_SHARED);
	if ((relay = shared_find(MyDatabaseId)))
	{
		view->state = relay->status.state;
		view->pid = relay->status.pid;
		view->confirmed_lsn = relay->status.confirmed_lsn;
		view->control = relay->control;
		strlcpy(view->slot, relay->status.slot, sizeof(view->slot));
		strlcpy(view->blocked_event_id, relay->status.blocked_event_id, EVENT_ID_SIZE);
		strlcpy(view->last_error, relay->status.last_error, sizeof(view->last_error));
	}
	shared_unlock();
	if (relay && view->last_error[0])
	{
		char *text;

		encoding_init();
		text = encoding_from_utf8(bytes_of(view->last_error));
		if (strlen(text) < sizeof(view->last_error))
			strcpy(view->last_error, text);
		else
			view->last_error[0] = '\0';
		pfree(text);
	}
	return relay != NULL;
}

void
requests_view_or_fail(RelayView *view)
{
	shared_require();
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("the relay does not run on a standby"),
				errhint("Call this function on the primary."));
	if (!requests_view(view))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("database \"%s\" is not relayed", get_database_name(MyDatabaseId)),
				errhint("Add it to pglsn_kafka.databases and reload."));
}

RelayControl *
requests_begin(void)
{
	static RelayControl unread;
	SharedRelay *relay;

	shared_lock(LW_EXCLUSIVE);
	relay = shared_find(MyDatabaseId);
	return relay ? &relay->control : &unread;
}

void
requests_end(void)
{
	const SharedRelay *relay = shared_find(MyDatabaseId);
	int relay_pid = relay ? relay->status.pid : 0;
	int launcher_pid = shared->launcher_pid;

	shared_unlock();
	shared_wake(relay_pid);
	shared_wake(launcher_pid);
}

TimestampTz
requests_deadline(int milliseconds)
{
	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(), (int64) milliseconds);
}

bool
requests_pause(TimestampTz deadline)
{
	if (GetCurrentTimestamp() >= deadline)
		return false;
	WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 3, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	return true;
}

extern PGDLLEXPORT void pglsn_kafka_fence_main(Datum argument);

void
pglsn_kafka_fence_main(Datum argument)
{
	proc_exit(0);
}

/*
 * pg_reload_conf() only signals the postmaster, which passes the signal on a moment later. It
 * takes its work in order, so once it has started a worker for us it has done that too.
 */
static void
await_postmaster(void)
{
	BackgroundWorker worker = {.bgw_name = "pglsn_kafka fence",
							   .bgw_flags = BGWORKER_SHMEM_ACCESS,
							   .bgw_start_time = BgWorkerStart_ConsistentState,
							   .bgw_restart_time = BGW_NEVER_RESTART,
							   .bgw_library_name = EXTENSION_NAME,
							   .bgw_function_name = "pglsn_kafka_fence_main",
							   .bgw_notify_pid = MyProcPid};
	BackgroundWorkerHandle *handle;

	if (RegisterDynamicBackgroundWorker(&worker, &handle))
		WaitForBackgroundWorkerShutdown(handle);
}

uint64
requests_sync_settings(TimestampTz deadline)
{
	uint64 ticket;
	bool done;

	await_postmaster();
	requests_begin()->nudges++;
	ticket = ++shared->sync.asked;
	requests_end();
	do
	{
		shared_lock(LW_SHARED);
		done = shared->sync.done >= ticket;
		shared_unlock();
	} while (!done && requests_pause(deadline));
	return ticket;
}

bool
requests_flush(TimestampTz deadline)
{
	uint64 ticket = requests_sync_settings(deadline);
	RelayControl *control;
	XLogRecPtr target;
	RelayView view;
	SlotInfo slot;

	requests_view_or_fail(&view);

	/* A record of our own marks a place after every commit, asynchronous ones too. */
	target = compat_log_message(EXTENSION_NAME, "flush", strlen("flush"), false);
	XLogFlush(target);
	control = requests_begin();
	control->flush_lsn = Max(control->flush_lsn, target);
	requests_end();
	do
	{
		if (requests_view(&view) && view.control.synced >= ticket &&
			!request_pending(&view.control.restart) && view.confirmed_lsn >= target &&
			slot_inspect(view.slot, &slot) && slot.confirmed_lsn >= target)
			return true;
	} while (requests_pause(deadline));
	return false;
}

static void
on_transaction_end(XactEvent event, void *argument)
{
	RelayControl *control;

	if (event == XACT_EVENT_PRE_PREPARE && holding)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has called pglsn_kafka.drop_slot()"));
	if ((event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE) ||
		(!pending_actions && !holding))
		return;
	control = requests_begin();
	control->nudges++;
	if (holding || (event == XACT_EVENT_COMMIT && (pending_actions & AFTER_COMMIT_RESTART)))
		control->restart.asked++;
	control->letters_changed += (pending_actions & AFTER_COMMIT_COUNT_LETTERS) != 0;
	if (holding)
		control->stopped_by = 0;
	requests_end();
	pending_actions = 0;
	holding = false;
}

void
requests_after_commit(AfterCommit action)
{
	static bool registered;

	if (!shared)
		return;
	if (!registered)
		RegisterXactCallback(on_transaction_end, NULL);
	registered = true;
	pending_actions |= action;
}

void
requests_hold_relay(void)
{
	RelayControl *control;
	RelayView view;

	if (!shared)
		return;
	requests_after_commit(AFTER_COMMIT_RESTART);
	holding = true;
	control = requests_begin();
	control->stopped_by = MyProcPid;
	control->restart.asked++;
	requests_end();
	while (requests_view(&view) && view.pid != 0)
		requests_pause(DT_NOEND);
}
