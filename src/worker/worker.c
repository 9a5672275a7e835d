/*
 * Sessions write their requests into the relay's entry in shared memory, and set its latch. The
 * relay copies the whole RelayControl once a turn, so the rest of its code reads that with no lock,
 * and sees no change within a turn.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"

#include "server/workers.h"
#include "settings/settings.h"
#include "worker/probation.h"
#include "worker/report.h"
#include "worker/worker.h"

static RelayControl control;
static uint64 restart_ticket; /* the last restart() that this process answers */
static bool was_asked_for;	  /* that one was still pending when it started */
static uint64 digest;
static bool outdated;

RelayControl *
worker_lock_control(void)
{
	shared_lock(LW_EXCLUSIVE);
	return &report_entry->control;
}

const RelayControl *
worker_control(void)
{
	return &control;
}

bool
worker_must_stop(void)
{
	uint64 sync_ticket;

	CHECK_FOR_INTERRUPTS();
	shared_lock(LW_SHARED);
	control = report_entry->control;
	sync_ticket = shared->sync.asked;
	shared_unlock();

	/* Any reload that came before the ticket has reached us by now. */
	if (workers_heed_reload())
		outdated |= settings_digest() != digest;
	outdated |= control.restart.asked != restart_ticket;
	if (!outdated && control.synced != sync_ticket)
	{
		worker_lock_control()->synced = sync_ticket;
		shared_unlock();
	}
	return outdated || ShutdownRequestPending;
}

void
worker_make_way(void)
{
	outdated = true;
}

void
worker_idle(void)
{
	if (worker_must_stop())
		proc_exit(0);
}

void
worker_sleep(int milliseconds)
{
	WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds,
			  PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	worker_idle();
}

void
worker_note_failure(int code)
{
	RelayControl *live = worker_lock_control();

	live->restart_state.failed = true;
	live->restart_state.exceeded_limit |= code == ERRCODE_PROGRAM_LIMIT_EXCEEDED;
	live->failures += live->restart.asked == restart_ticket;
	shared_unlock();
	probation_note_failure(report_entry);
}

bool
worker_claim_entry(Oid database)
{
	SharedRelay *entry;
	bool claimed;

	shared_lock(LW_EXCLUSIVE);
	entry = shared_find(database);
	if ((claimed = entry && entry->status.pid == 0 && entry->control.stopped_by == 0))
	{
		report_use_entry(entry);
		entry->status.pid = MyProcPid;
		was_asked_for = request_pending(&entry->control.restart);
		restart_ticket = entry->control.restart.done = entry->control.restart.asked;
	}
	shared_unlock();
	return claimed;
}

void
worker_note_settings(void)
{
	digest = settings_digest();
	report_source(settings_relay.remote[0] != '\0');
	probation_note_start(report_entry, digest, was_asked_for);
}

bool
worker_claim_wish_for_worker(void)
{
	bool wanted;

	if (!shared->worker_wanted)
		return false;
	shared_lock(LW_EXCLUSIVE);
	wanted = shared->worker_wanted;
	shared->worker_wanted = false;
	shared_unlock();
	return wanted;
}
