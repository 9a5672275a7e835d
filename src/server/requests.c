/*
 * Sessions poll for the relay's answers, every few milliseconds. The relay therefore need not know
 * who is waiting, and a session that is cancelled leaves nothing to clean up.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"

#include "server/requests.h"
#include "server/encoding.h"
#include "server/problem.h"
#include "server/wakeup.h"
#include "server/workers.h"

static int pending_actions;
static Oid held; /* the database whose relay this transaction keeps stopped */

bool
requests_read_of(Oid database, RelaySummary *summary)
{
	const SharedRelay *relay;

	if (!shared)
		return false;
	shared_lock(LW_SHARED);
	if ((relay = shared_find(database)))
	{
		summary->state = relay->status.state;
		summary->pid = relay->status.pid;
		summary->confirmed_lsn = relay->status.confirmed_lsn;
		summary->remote = relay->status.remote;
		summary->control = relay->control;
		strlcpy(summary->slot, relay->status.slot, sizeof(summary->slot));
		strlcpy(summary->blocked_event_id, relay->status.blocked_event_id, EVENT_ID_SIZE);
		strlcpy(summary->last_error, relay->status.last_error, sizeof(summary->last_error));
	}
	shared_unlock();
	if (relay && summary->last_error[0])
	{
		char *text;

		encoding_init();
		text = encoding_from_utf8(bytes_of(summary->last_error));
		if (strlen(text) < sizeof(summary->last_error))
			strcpy(summary->last_error, text);
		else
			summary->last_error[0] = '\0';
		pfree(text);
	}
	return relay != NULL;
}

bool
requests_read(RelaySummary *summary)
{
	return requests_read_of(MyDatabaseId, summary);
}

void
requests_read_or_fail(RelaySummary *summary)
{
	shared_require();
	if (RecoveryInProgress())
		PROBLEM_RAISE(ON_STANDBY);
	if (!requests_read(summary))
		PROBLEM_RAISE(DATABASE_NOT_RELAYED, get_database_name(MyDatabaseId));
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
	RelaySummary summary;

	requests_end();
	do
	{
		if (requests_read(&summary) && summary.control.horizon.done >= ticket)
			return summary.control.horizon_lsn;
	} while (requests_pause(deadline));
	return InvalidXLogRecPtr;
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
		PROBLEM_RAISE(PREPARE_HOLDS_RELAY);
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
	RelaySummary summary;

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
	while (requests_read_of(database, &summary) && summary.pid != 0)
		requests_pause(INSTANT_NEVER);
}

void
requests_find_relay(RelaySummary *summary)
{
	shared_require();
	requests_sync_settings(requests_deadline(ANSWER_TIMEOUT_MS));
	requests_read_or_fail(summary);
}
