#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "server/requests.h"
#include "store/queued_events.h"
#include "store/schema_version.h"
#include "store/snapshot_jobs.h"
#include "server/compat.h"
#include "server/slot.h"
#include "server/encoding.h"
#include "server/wakeup.h"
#include "server/workers.h"
#include "settings/settings.h"

static int pending_actions;
static Oid held; /* the database whose relay this transaction keeps stopped */

bool
requests_view_of(Oid database, RelayView *view)
{
	const SharedRelay *relay;

	if (!shared)
		return false;
	shared_lock(LW_SHARED);
	if ((relay = shared_find(database)))
	{
		view->state = relay->status.state;
		view->pid = relay->status.pid;
		view->confirmed_lsn = relay->status.confirmed_lsn;
		view->remote = relay->status.remote;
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

bool
requests_view(RelayView *view)
{
	return requests_view_of(MyDatabaseId, view);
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
				errhint("Add it to pglsn_kafka.databases and reload. If it is there, "
						"pglsn_kafka.check() says what is wrong."));
}

static RelayControl *
begin_for(Oid database)
{
	static RelayControl unread;
	SharedRelay *relay;

	shared_lock(LW_EXCLUSIVE);
	relay = shared_find(database);
	return relay ? &relay->control : &unread;
}

static void
end_for(Oid database)
{
	const SharedRelay *relay = shared_find(database);
	int relay_pid = relay ? relay->status.pid : 0;
	int launcher_pid = shared->launcher_pid;

	shared_unlock();
	shared_wake(relay_pid);
	shared_wake(launcher_pid);
	wakeup_ping(database);
}

RelayControl *
requests_begin(void)
{
	return begin_for(MyDatabaseId);
}

void
requests_end(void)
{
	end_for(MyDatabaseId);
}

Instant
requests_deadline(int milliseconds)
{
	return clock_after(clock_now(), milliseconds);
}

bool
requests_pause(Instant deadline)
{
	if (clock_now() >= deadline)
		return false;
	workers_nap(3);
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
	BackgroundWorker worker = workers_describe("fence");
	BackgroundWorkerHandle *handle;

	worker.bgw_flags = BGWORKER_SHMEM_ACCESS;
	worker.bgw_notify_pid = MyProcPid;
	if (RegisterDynamicBackgroundWorker(&worker, &handle))
		WaitForBackgroundWorkerShutdown(handle);
}

uint64
requests_sync_settings(Instant deadline)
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

XLogRecPtr
requests_remote_horizon(Instant deadline)
{
	uint64 ticket = ++requests_begin()->horizon.asked;
	RelayView view;

	requests_end();
	do
	{
		if (requests_view(&view) && view.control.horizon.done >= ticket)
			return view.control.horizon_lsn;
	} while (requests_pause(deadline));
	return InvalidXLogRecPtr;
}

/* A record of our own marks a place after every commit, asynchronous ones too. */
static XLogRecPtr
own_horizon(void)
{
	XLogRecPtr end = compat_log_message(EXTENSION_NAME, "flush", strlen("flush"), false);

	XLogFlush(end);
	return end;
}

static bool
has_settings(const RelayView *view, uint64 ticket)
{
	return view->control.synced >= ticket && !request_pending(&view->control.restart);
}

static XLogRecPtr
slot_position(const RelayView *view, bool is_remote)
{
	SlotInfo slot;

	if (is_remote)
		return view->remote.confirmed_lsn;
	return slot_inspect(view->slot, &slot) ? slot.confirmed_lsn : InvalidXLogRecPtr;
}

static bool
await_queue(const char *batches, Instant deadline)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flush", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool remain;

	while ((remain = queued_events_remain(batches)) && requests_pause(deadline))
		MemoryContextReset(scratch);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return !remain;
}

bool
requests_flush(Instant deadline)
{
	uint64 ticket = requests_sync_settings(deadline);
	const RelaySettings *settings = settings_for_database();
	bool is_remote = settings->remote[0] != '\0';
	const char *batches;
	RelayControl *control;
	XLogRecPtr target;
	RelayView view;

	requests_view_or_fail(&view);

	/* A relay that is not paused updates an older schema by itself. */
	while (settings->enabled && !schema_version_is_current())
		if (!requests_pause(deadline))
			return false;
	schema_version_require();
	batches = queued_events_list_batches();

	/* A relay that is making way might answer for other tables, or for another server. */
	while (is_remote && !(requests_view(&view) && has_settings(&view, ticket)))
		if (!requests_pause(deadline))
			return false;
	if (!(target = is_remote ? requests_remote_horizon(deadline) : own_horizon()))
		return false;
	control = requests_begin();
	control->flush_lsn = Max(control->flush_lsn, target);
	requests_end();
	do
	{
		if (requests_view(&view) && has_settings(&view, ticket) && view.confirmed_lsn >= target &&
			slot_position(&view, is_remote) >= target)
			return await_queue(batches, deadline);
	} while (requests_pause(deadline));
	return false;
}

bool
requests_flush_retries(Instant deadline)
{
	if (!requests_flush(deadline))
		return false;
	while (snapshot_jobs_have_retry())
		if (!requests_pause(deadline))
			return false;
	return true;
}

static void
release_relay(void)
{
	RelayControl *control = begin_for(held);

	control->nudges++;
	control->restart.asked++;
	control->stopped_by = 0;
	end_for(held);
	held = InvalidOid;
}

static void
on_transaction_end(XactEvent event, void *argument)
{
	RelayControl *control;

	if (event == XACT_EVENT_PRE_PREPARE && OidIsValid(held))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that keeps the relay of pglsn_kafka stopped"),
				errhint("Change a remote route, or call pglsn_kafka.drop_slot() or "
						"pglsn_kafka.switch_decoder(), in a transaction of its own."));
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE)
		return;
	if (OidIsValid(held))
		release_relay();
	if (!pending_actions)
		return;
	control = requests_begin();
	control->nudges++;
	control->restart.asked +=
		event == XACT_EVENT_COMMIT && (pending_actions & AFTER_COMMIT_RESTART);
	control->letters_changed += (pending_actions & AFTER_COMMIT_COUNT_LETTERS) != 0;
	requests_end();
	pending_actions = 0;
}

static void
watch_transactions(void)
{
	static bool registered;

	if (!registered)
		RegisterXactCallback(on_transaction_end, NULL);
	registered = true;
}

void
requests_after_commit(AfterCommit action)
{
	if (!shared)
		return;
	watch_transactions();
	pending_actions |= action;
}

void
requests_hold_relay(Oid database)
{
	RelayControl *control;
	RelayView view;

	if (!shared)
		return;
	watch_transactions();
	if (OidIsValid(held) && held != database)
		release_relay();
	held = database;
	control = begin_for(database);
	control->stopped_by = MyProcPid;
	control->restart.asked++;
	end_for(database);
	while (requests_view_of(database, &view) && view.pid != 0)
		requests_pause(INSTANT_NEVER);
}

void
requests_find_relay(RelayView *view)
{
	shared_require();
	requests_sync_settings(requests_deadline(ANSWER_TIMEOUT_MS));
	requests_view_or_fail(view);
}
