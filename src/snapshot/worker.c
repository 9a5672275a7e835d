/*
 * The snapshot worker: reads one job's rows, a chunk for each request of its relay. Read
 * relay/snapshot/snapshots.h first, for the method and its numbered steps.
 *
 * It is a process of its own because it waits for the disk and for locks, and runs a user's
 * condition, and none of that may hold up delivery. Any error ends it. The error is noted in the
 * job, and the relay starts another worker a few seconds later.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "common/heap.h"
#include "store/installation.h"
#include "server/writers.h"
#include "snapshot/scan.h"
#include "relay/snapshot/snapshot_exchange.h"
#include "route/seal.h"
#include "server/compat.h"
#include "server/encoding.h"
#include "server/fixed_settings.h"
#include "server/packing.h"
#include "server/problem.h"
#include "server/sql.h"
#include "server/wakeup.h"
#include "server/worker_link.h"
#include "server/workers.h"

/* Each chunk takes and frees some megabytes. The worker ends with its job, so it keeps them. */
#define KEPT_BYTES (8 * 1024 * 1024)

PGDLLEXPORT void pglsn_kafka_snapshot_main(Datum segment);

typedef struct Worker
{
	WorkerLink relay;
	int64 job;
	Sealer sealer;
	SnapshotScan *scan; /* NULL if the job is finished or gone */
} Worker;

static SnapshotRequest
await_request(Worker *worker)
{
	SnapshotRequest request;

	pgstat_report_activity(STATE_IDLE, NULL);
	pgstat_report_stat(false);
	memcpy(&request, worker_link_await(&worker->relay).data, sizeof(request));
	return request;
}

static void
answer(Worker *worker, Bytes message)
{
	shm_mq_result result;

	while ((result = worker_link_send(&worker->relay, message)) == SHM_MQ_WOULD_BLOCK)
		workers_nap(1000);
	if (result == SHM_MQ_DETACHED)
		proc_exit(0);
}

/*
 * Step 2. A commit is in the WAL, and so in the stream, before other sessions can see it; with a
 * synchronous standby, long before. Say that session A sets a row to 2, and waits for its standby.
 * The relay sends "2", and then asks for a chunk. A query now would still read 1, the relay would
 * have noted no change to correct that with, and the topic would end with "1". So wait until every
 * commit that is in the WAL by now is visible.
 */
static void
await_commits(void)
{
	List *committed;

	sql_begin();
	committed = writers_list_unseen_commits();
	sql_commit();

	foreach_oid(xid, committed)
		for (bool waits = true; waits; waits ? workers_nap(1) : (void) 0)
		{
			sql_begin();
			waits = TransactionIdIsInProgress(xid);
			sql_commit();
		}
}

/*
 * Begins a transaction that may write, and exits instead if the relay has let go of this worker.
 * The relay sends nothing while it awaits an answer, so a queue that does not block is detached.
 * See snapshot_jobs_lock_for_worker() for why the lock comes first.
 */
static void
begin_for_relay(Worker *worker)
{
	Bytes unused;

	sql_begin();
	snapshot_jobs_lock_for_worker();
	if (worker_link_receive(&worker->relay, &unused) != SHM_MQ_WOULD_BLOCK)
		proc_exit(0);
}

static void
start(Worker *worker)
{
	Installation installation;
	SnapshotJob *job;

	begin_for_relay(worker);
	encoding_init();
	if (installation_read(&installation) && (job = snapshot_jobs_start(worker->job)))
	{
		seal_init(&worker->sealer, installation.id);
		worker->scan = snapshot_scan_create(job);
	}
	sql_commit();
}

/*
 * Step 3. The rows go to the relay before this transaction commits, so the relay has them when its
 * stream brings the mark. The table stays locked until that commit, so no DDL comes between the
 * rows and their mark.
 */
static void
send_chunk(Worker *worker, int most_rows)
{
	StringInfoData chunk;
	uint64 xid;
	Bytes mark;
	int rows;

	initStringInfo(&chunk);
	pack_uint64(&chunk, 0);
	rows = snapshot_scan_read(worker->scan, most_rows, &chunk);
	xid = U64FromFullTransactionId(GetTopFullTransactionId());
	memcpy(chunk.data, &(uint64){pg_hton64(xid)}, sizeof(uint64));
	snapshot_jobs_add_chunk(worker->job, xid, snapshot_scan_position(worker->scan), rows);
	mark = seal_chunk(&worker->sealer, GetTopTransactionId());
	compat_log_message(worker->sealer.prefix, mark.data, mark.length, true);
	wakeup_note_event();
	answer(worker, packed_bytes(&chunk));
}

static void
serve(Worker *worker, const SnapshotRequest *request)
{
	bool reads = request->most_rows > 0 && worker->scan;

	pgstat_report_activity(STATE_RUNNING, "reading a chunk of a snapshot");
	if (reads)
		await_commits();
	begin_for_relay(worker);
	if ((reads = reads && !snapshot_jobs_is_gone(worker->job)))
		send_chunk(worker, request->most_rows);
	if (request->delivered_chunk)
		snapshot_jobs_note_progress(worker->job, request->delivered_chunk, request->delivered_rows);
	sql_commit();
	if (!reads)
		answer(worker, bytes_of(""));
}

static void
work(Worker *worker)
{
	MemoryContext turn = AllocSetContextCreate(TopMemoryContext, "turn", ALLOCSET_DEFAULT_SIZES);
	SnapshotRequest request = await_request(worker);

	start(worker);
	for (MemoryContextSwitchTo(turn);; request = await_request(worker))
	{
		serve(worker, &request);
		MemoryContextReset(turn);
	}
}

/*
 * The text for pglsn_kafka.snapshots. Those who may read that view need not be allowed to read the
 * table, so a message is passed on only if its class of errors does not quote values.
 */
static const char *
describe_error(const ErrorData *error)
{
	switch (ERRCODE_TO_CATEGORY(error->sqlerrcode))
	{
		case ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE:
			return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE
					   ? "it waits for a lock; see pg_locks"
					   : error->message;
		case ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION:
		case ERRCODE_INVALID_TRANSACTION_STATE:
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_OPERATOR_INTERVENTION:
			return error->message;
		default:
			return psprintf(
				"its query fails with SQLSTATE %s; try its condition in a SELECT, or start it again",
				unpack_sql_state(error->sqlerrcode));
	}
}

static void
note_error(const Worker *worker)
{
	const ErrorData *error = (MemoryContextSwitchTo(TopMemoryContext), CopyErrorData());
	const char *text = describe_error(error);
	const char *table;

	FlushErrorState();
	AbortOutOfAnyTransaction();
	MemoryContextSwitchTo(TopMemoryContext);
	sql_begin();
	if ((table = snapshot_jobs_note_error(worker->job, text)))
		problem_warn(
			problem_passing_on(PROBLEM(SNAPSHOT_FAILED, table, unpack_sql_state(error->sqlerrcode)),
							   error->sqlerrcode, NULL, NULL));
	sql_commit();
}

void
pglsn_kafka_snapshot_main(Datum segment)
{
	Worker *worker = MemoryContextAllocZero(TopMemoryContext, sizeof(Worker));

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	MemoryContextSwitchTo(TopMemoryContext);
	worker->relay = worker_link_attach(segment);
	worker->job = ((const SnapshotExchange *) worker->relay.shared)->job;
	BackgroundWorkerInitializeConnectionByOid(worker->relay.database, InvalidOid, 0);
	pgstat_report_appname("pglsn_kafka snapshot");
	workers_pin_settings("local");

	/*
	 * In a deadlock with an application, this worker must give up before the server picks a victim.
	 */
	SetConfigOption("lock_timeout", psprintf("%d", DeadlockTimeout / 4 + 1), PGC_SUSET,
					PGC_S_OVERRIDE);
	SetConfigOption("max_parallel_workers_per_gather", "0", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("jit", "off", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("row_security", "off", PGC_SUSET, PGC_S_OVERRIDE);
	fixed_settings_pin();
	heap_keep_freed(KEPT_BYTES);

	PG_TRY();
	{
		work(worker);
	}
	PG_CATCH();
	{
		note_error(worker);
	}
	PG_END_TRY();
	proc_exit(0);
}
