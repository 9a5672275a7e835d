/*
 * A database's retention worker. It is a process of its own because it runs the owners' triggers
 * and meets their locks, neither of which may touch delivery.
 *
 * It works on the terms that the relay has approved, and exits when there are none, or when that
 * relay exits, pauses or blocks. All that it knows can be found again, so nothing is stored.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "retention/pass.h"
#include "server/encoding.h"
#include "server/shared.h"
#include "server/sql.h"
#include "server/workers.h"

#define MARK_US MILLISECONDS(500)
#define AWAIT_MARK_US MILLISECONDS(200)

PGDLLEXPORT void pglsn_kafka_retention_main(Datum database);

typedef struct Job
{
	Oid source;
	uint64 term;
	uint64 first_mark; /* an earlier one could miss what set_retention()'s transaction sent */
	Pass *pass;
	Instant due;
} Job;

typedef struct Worker
{
	int relay_pid;
	XLogRecPtr confirmed_lsn;
	int job_count;
	Job jobs[SHARED_MAX_RETENTIONS];
	Mark *proven; /* the latest that the relay has confirmed, or NULL */
	Mark *pending;
	uint64 last_mark;
	Instant mark_due;
} Worker;

static void
leave(int code, Datum argument)
{
	SharedRelay *relay;

	LWLockReleaseAll();
	shared_lock(LW_EXCLUSIVE);
	if ((relay = shared_find(DatumGetObjectId(argument))) &&
		relay->control.retention_pid == MyProcPid)
		relay->control.retention_pid = 0;
	shared_unlock();
}

/* Returns the pid of the relay that it now works for, or 0. */
static int
enlist(Oid database)
{
	SharedRelay *relay;
	int pid = 0;

	before_shmem_exit(leave, ObjectIdGetDatum(database));
	shared_lock(LW_EXCLUSIVE);
	if ((relay = shared_find(database)) && relay->control.retention_pid == 0)
	{
		relay->control.retention_pid = MyProcPid;
		pid = relay->status.pid;
	}
	shared_unlock();
	return pid;
}

/* Fills in the source and term of each job that the relay wants, and returns their number. */
static int
read_orders(Worker *worker, Job *jobs)
{
	const SharedRelay *relay;
	int count = 0;

	shared_lock(LW_SHARED);
	relay = shared_find(MyDatabaseId);
	if (relay && relay->status.pid == worker->relay_pid && shared_wants_retention(&relay->status))
	{
		worker->confirmed_lsn = relay->status.confirmed_lsn;
		for (int i = 0; i < relay->status.retention_count; i++)
			if (relay->status.retentions[i].approved)
				jobs[count++] = (Job){.source = relay->status.retentions[i].source,
									  .term = relay->status.retentions[i].term};
	}
	shared_unlock();
	return count;
}

static void
take_orders(Worker *worker)
{
	Job jobs[SHARED_MAX_RETENTIONS];
	int count = read_orders(worker, jobs);

	for (int old = 0; old < worker->job_count; old++)
	{
		int at = 0;

		while (at < count && jobs[at].term != worker->jobs[old].term)
			at++;
		if (at < count)
			jobs[at] = worker->jobs[old];
		else
			retention_pass_destroy(worker->jobs[old].pass);
	}
	for (int i = 0; i < count; i++)
		if (!jobs[i].pass)
		{
			jobs[i].pass = retention_pass_create(jobs[i].source, jobs[i].term);
			jobs[i].first_mark = worker->last_mark + 1;
		}
	memcpy(worker->jobs, jobs, sizeof(Job) * count);
	worker->job_count = count;
}

static void
renew_marks(Worker *worker)
{
	if (worker->pending && worker->confirmed_lsn >= worker->pending->lsn)
	{
		if (worker->proven)
			pfree(worker->proven);
		worker->proven = worker->pending;
		worker->pending = NULL;
	}
	if (worker->pending || clock_now() < worker->mark_due)
		return;
	worker->pending = retention_mark_take();
	worker->last_mark = worker->pending->number;
	worker->mark_due = clock_now() + MARK_US;
}

/* The one that has been due for longest, among those that have a mark; or NULL. */
static Job *
next_job(Worker *worker)
{
	Job *next = NULL;

	for (int i = 0; worker->proven && i < worker->job_count; i++)
		if (worker->proven->number >= worker->jobs[i].first_mark &&
			(!next || worker->jobs[i].due < next->due))
			next = &worker->jobs[i];
	return next;
}

static void
take_turn(Worker *worker)
{
	Instant wake = clock_now() + AWAIT_MARK_US;
	Job *job;

	renew_marks(worker);
	if ((job = next_job(worker)) && job->due <= clock_now())
	{
		pgstat_report_activity(STATE_RUNNING,
							   psprintf("retention of the table with OID %u", job->source));
		job->due = retention_pass_step(job->pass, worker->proven);
		return;
	}

	/* Autovacuum learns of the dead rows from this. */
	pgstat_report_stat(false);
	pgstat_report_activity(STATE_IDLE, NULL);
	WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
			  clock_ms_until(job ? Min(job->due, wake) : wake), PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
}

void
pglsn_kafka_retention_main(Datum database)
{
	MemoryContext turn = AllocSetContextCreate(TopMemoryContext, "turn", ALLOCSET_DEFAULT_SIZES);
	Worker *worker = MemoryContextAllocZero(TopMemoryContext, sizeof(Worker));

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	if (!(worker->relay_pid = enlist(DatumGetObjectId(database))))
		proc_exit(0);
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(database), InvalidOid, 0);
	pgstat_report_appname("pglsn_kafka retention");

	/* A batch that a crash undoes is done again. */
	workers_pin_settings("off");
	SetConfigOption("row_security", "on", PGC_SUSET, PGC_S_OVERRIDE);
	MemoryContextSwitchTo(turn);
	sql_begin();
	encoding_init();
	sql_commit();
	for (;; MemoryContextReset(turn))
	{
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}
		MemoryContextSwitchTo(TopMemoryContext);
		take_orders(worker);
		MemoryContextSwitchTo(turn);
		if (worker->job_count == 0)
			proc_exit(0);
		take_turn(worker);
	}
}
