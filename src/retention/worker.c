/*
 * A database's retention worker. It is a process of its own because it runs the owners' triggers
 * and meets their locks, and neither may hold up delivery.
 *
 * It deletes only by a cutoff that the relay has confirmed, and that was taken after the worker
 * heard of the table's term. It holds two cutoffs, so that it can use one while it waits for the
 * next:
 *
 *   1. The relay lists term 7 of `outbox` in shared memory, and the launcher starts the worker.
 *   2. The worker takes cutoff 1 at position 120. That is `pending`, and nothing is deleted.
 *   3. The relay confirms 120. Cutoff 1 becomes `confirmed`, and cutoff 2 is taken.
 *   4. Kafka goes down. The worker deletes what cutoff 1 saw, and no more, until Kafka is back.
 *
 * The worker exits when no term is left, or when its relay exits, pauses or blocks. It stores
 * nothing, since its successor can find the rows again.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "retention/worker.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "retention/pass.h"
#include "server/encoding.h"
#include "server/shared.h"
#include "server/sql.h"
#include "server/workers.h"
#include "settings/settings.h"

#define CUTOFF_US MILLISECONDS(500)
#define AWAIT_CUTOFF_US MILLISECONDS(200)
#define RESTART_MS 1000

PGDLLEXPORT void pglsn_kafka_retention_main(Datum database);

typedef struct Job
{
	Oid source;
	uint64 term;
	uint64 first_cutoff; /* an earlier one may precede set_retention()'s backfill */
	Pass *pass;
	Instant due;
} Job;

typedef struct Worker
{
	int relay_pid;
	XLogRecPtr confirmed_lsn;
	int job_count;
	Job jobs[SHARED_MAX_RETENTIONS];
	Cutoff *confirmed; /* the latest that the relay has confirmed, or NULL */
	Cutoff *pending;   /* the one after that, or NULL */
	uint64 taken;	   /* how many cutoffs there have been, so also the number of the latest */
	Instant cutoff_due;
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

/* Registers as the database's one worker. Returns the relay's pid, or 0 if it is not needed. */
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
			jobs[i].first_cutoff = worker->taken + 1;
		}
	memcpy(worker->jobs, jobs, sizeof(Job) * count);
	worker->job_count = count;
}

static void
renew_cutoffs(Worker *worker)
{
	if (worker->pending && worker->confirmed_lsn >= worker->pending->lsn)
	{
		if (worker->confirmed)
			pfree(worker->confirmed);
		worker->confirmed = worker->pending;
		worker->pending = NULL;
	}
	if (worker->pending || clock_now() < worker->cutoff_due)
		return;
	worker->pending = retention_scan_take_cutoff();
	worker->taken++;
	worker->cutoff_due = clock_now() + CUTOFF_US;
}

/* The job that is due first, among those whose cutoff is confirmed; or NULL. */
static Job *
next_job(Worker *worker)
{
	Job *next = NULL;

	for (int i = 0; worker->confirmed && i < worker->job_count; i++)
		if (worker->taken - (worker->pending != NULL) >= worker->jobs[i].first_cutoff &&
			(!next || worker->jobs[i].due < next->due))
			next = &worker->jobs[i];
	return next;
}

static void
take_turn(Worker *worker)
{
	Instant wake = clock_now() + AWAIT_CUTOFF_US;
	Job *job;

	renew_cutoffs(worker);
	if ((job = next_job(worker)) && job->due <= clock_now())
	{
		Assert(worker->confirmed->lsn <= worker->confirmed_lsn);
		pgstat_report_activity(STATE_RUNNING,
							   psprintf("retention of the table with OID %u", job->source));
		job->due = retention_pass_step(job->pass, worker->confirmed);
		return;
	}

	/* Autovacuum learns of the dead rows from this. */
	pgstat_report_stat(false);
	pgstat_report_activity(STATE_IDLE, NULL);
	workers_nap(clock_ms_until(job ? Min(job->due, wake) : wake));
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

	/* Commits need not be synchronous: a batch that a crash undoes is deleted again. */
	workers_pin_settings("off");
	SetConfigOption("row_security", "on", PGC_SUSET, PGC_S_OVERRIDE);
	MemoryContextSwitchTo(turn);
	sql_begin();
	encoding_init();
	sql_commit();
	for (;; MemoryContextReset(turn))
	{
		CHECK_FOR_INTERRUPTS();
		(void) workers_heed_reload();
		MemoryContextSwitchTo(TopMemoryContext);
		take_orders(worker);
		MemoryContextSwitchTo(turn);
		if (worker->job_count == 0)
			proc_exit(0);
		take_turn(worker);
	}
}

/* Background workers that would be left if every relay ran, with its decoder. */
static int
count_spare_workers(void)
{
	const char *native = settings_decoder_name(DECODER_NATIVE);
	int spare = max_worker_processes - workers_count_others() - 1 - (settings_http_port != 0);

	shared_lock(LW_SHARED);
	for (int i = 0; i < shared->capacity; i++)
		if (shared->relays[i].in_use)
			spare -= 1 + (strcmp(shared->relays[i].status.decoder, native) == 0);
	shared_unlock();
	return spare;
}

static bool
start(RetentionLaunch *launch, const RelayStatus *status)
{
	BackgroundWorker worker = workers_describe("retention");

	snprintf(worker.bgw_name, BGW_MAXLEN, EXTENSION_NAME " retention for %s", status->database);
	worker.bgw_main_arg = ObjectIdGetDatum(status->database_oid);
	launch->earliest = clock_after(clock_now(), RESTART_MS);
	return (launch->handle = workers_start(&worker)) != NULL;
}

void
retention_worker_tend(RetentionLaunch *launches)
{
	bool counted = false;
	int spare = 0;

	for (int i = 0; i < shared->capacity; i++)
	{
		SharedRelay *entry = &shared->relays[i];
		bool wanted, running, lacking;

		(void) workers_reap(&launches[i].handle);
		shared_lock(LW_SHARED);
		wanted = entry->in_use && shared_wants_retention(&entry->status);
		running = launches[i].handle || entry->control.retention_pid != 0;
		shared_unlock();
		if (wanted && !counted)
			spare = count_spare_workers();
		counted |= wanted;
		lacking = wanted && spare-- <= 0;

		/* The worker would exit by itself, but only after a statement that may be slow. */
		if (launches[i].handle && (!wanted || lacking))
			TerminateBackgroundWorker(launches[i].handle);
		if (wanted && !lacking && !running)
			lacking = clock_now() < launches[i].earliest ? entry->status.retention_lacks_worker
														 : !start(&launches[i], &entry->status);
		if (lacking == entry->status.retention_lacks_worker)
			continue;
		shared_lock(LW_EXCLUSIVE);
		entry->status.retention_lacks_worker = lacking;
		shared_unlock();
	}
}
