/*
 * A snapshot's worker: reads one job's chunks as its relay asks for them;
 * relay/snapshot/snapshots.h has the method. It is a process of its own because it waits for the
 * disk and for locks, and runs a user's condition, none of which may touch delivery. Any error ends
 * it, and the relay starts another.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/dsm.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "store/installation.h"
#include "server/writers.h"
#include "snapshot/scan.h"
#include "relay/snapshot/snapshot_exchange.h"
#include "route/seal.h"
#include "server/compat.h"
#include "server/fixed_settings.h"
#include "server/packing.h"
#include "server/sql.h"
#include "server/wakeup.h"
#include "server/workers.h"

PGDLLEXPORT void pglsn_kafka_snapshot_main(Datum segment);

typedef struct Worker
{
	SnapshotExchange exchange;
	shm_mq_handle *requests;
	shm_mq_handle *answers;
	Sealer sealer;
	SnapshotScan *scan; /* NULL if the job is finished or gone */
} Worker;

static void
attach(Worker *worker, dsm_handle handle)
{
	dsm_segment *segment = dsm_attach(handle);
	SnapshotExchange *exchange = segment ? dsm_segment_address(segment) : NULL;

	if (!exchange)
		proc_exit(0);
	worker->exchange = *exchange;
	shm_mq_set_receiver(snapshot_requests(exchange), MyProc);
	shm_mq_set_sender(snapshot_answers(exchange), MyProc);
	worker->requests = shm_mq_attach(snapshot_requests(exchange), segment, NULL);
	worker->answers = shm_mq_attach(snapshot_answers(exchange), segment, NULL);
}

static SnapshotRequest
await_request(Worker *worker)
{
	SnapshotRequest request;
	Size length;
	void *data;

	pgstat_report_activity(STATE_IDLE, NULL);
	pgstat_report_stat(false);
	if (shm_mq_receive(worker->requests, &length, &data, false) != SHM_MQ_SUCCESS)
		proc_exit(0);
	memcpy(&request, data, sizeof(request));
	return request;
}

static void
answer(Worker *worker, Bytes message)
{
	shm_mq_result result;

	while ((result = compat_queue_send(worker->answers, message)) == SHM_MQ_WOULD_BLOCK)
		workers_nap(1000);
	if (result == SHM_MQ_DETACHED)
		proc_exit(0);
}

/* A row that is read before a commit is visible would undo that commit's event. */
static void
await_commits(void)
{
	List *committed;
	ListCell *cell;

	sql_begin();
	committed = writers_list_unseen_commits();
	sql_commit();

	foreach(cell, committed)
		for (bool waits = true; waits; waits ? workers_nap(1) : (void) 0)
		{
			sql_begin();
			waits = TransactionIdIsInProgress(lfirst_oid(cell));
			sql_commit();
		}
}

/* The relay sends nothing while it awaits an answer. */
static void
begin_for_relay(Worker *worker)
{
	Size length;
	void *data;

	sql_begin();
	snapshot_jobs_lock_for_worker();
	if (shm_mq_receive(worker->requests, &length, &data, true) != SHM_MQ_WOULD_BLOCK)
		proc_exit(0);
}

static void
start(Worker *worker)
{
	Installation installation;
	SnapshotJob *job;

	begin_for_relay(worker);
	if (installation_read(&installation) && (job = snapshot_jobs_start(worker->exchange.job)))
	{
		seal_init(&worker->sealer, installation.id);
		worker->scan = snapshot_scan_create(job);
	}
	sql_commit();
}

/* The rows must be with the relay before the mark is, and the table stays locked until then. */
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
	snapshot_jobs_add_chunk(worker->exchange.job, xid, snapshot_scan_position(worker->scan), rows);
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
	if ((reads = reads && !snapshot_jobs_is_gone(worker->exchange.job)))
		send_chunk(worker, request->most_rows);
	if (request->delivered_chunk)
		snapshot_jobs_note_progress(worker->exchange.job, request->delivered_chunk,
									request->delivered_rows);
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

/* Those who may see it need not be allowed to see the table, whose values most messages can quote.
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
	if ((table = snapshot_jobs_note_error(worker->exchange.job, text)))
		ereport(
			WARNING, errcode(error->sqlerrcode),
			errmsg("the snapshot of table %s cannot go on (SQLSTATE %s)", table,
				   unpack_sql_state(error->sqlerrcode)),
			errhint(
				"pglsn_kafka.snapshots says why. It is tried again until pglsn_kafka.cancel_snapshot()."));
	sql_commit();
}

void
pglsn_kafka_snapshot_main(Datum segment)
{
	Worker *worker = MemoryContextAllocZero(TopMemoryContext, sizeof(Worker));

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	MemoryContextSwitchTo(TopMemoryContext);
	attach(worker, DatumGetUInt32(segment));
	BackgroundWorkerInitializeConnectionByOid(worker->exchange.database, InvalidOid, 0);
	pgstat_report_appname("pglsn_kafka snapshot");
	workers_pin_settings("local");

	/* It gives up long before a session that it holds up could be taken for a deadlock's victim. */
	SetConfigOption("lock_timeout", psprintf("%d", DeadlockTimeout / 4 + 1), PGC_SUSET,
					PGC_S_OVERRIDE);
	SetConfigOption("max_parallel_workers_per_gather", "0", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("row_security", "off", PGC_SUSET, PGC_S_OVERRIDE);
	fixed_settings_pin();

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
