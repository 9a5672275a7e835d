/*
 * The statements on the tables of snapshots. A job counts as finished only while the row of its
 * last chunk exists, so the relay can reopen a job by deleting that row, without waiting for a lock
 * on the job.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"
#include "utils/rel.h"

#include "catalog/lookup.h"
#include "store/own_scan.h"
#include "store/snapshot_jobs.h"
#include "store/stale_marks.h"
#include "server/problem.h"
#include "server/writers.h"
#include "server/sql.h"

#define JOBS "snapshot_jobs"
#define CHUNKS "snapshot_chunks"
#define JOBS_SOURCE 2
#define JOBS_KEYS 7
#define JOBS_FINISHED_AT 12

#define IS_FINISHED SNAPSHOT_JOB_IS_FINISHED

/*
 * The stream will not reach this chunk's mark again. The hour allows for a standby, whose copy of
 * the slot can be behind ours.
 */
#define IS_PAST                                                                                    \
	"(read_at < now() - interval '1 hour' AND lsn < ALL (SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE database = current_database()))"

static const StoredMember key_members[] = {
	{"table", STORED_OID, offsetof(RetryKey, table), .omits_zero = true},
	{"id", STORED_STRING, offsetof(RetryKey, id), .omits_zero = true},
	{"columns", STORED_NAMES, offsetof(RetryKey, columns), .is_required = true},
	{"key", STORED_TEXTS, offsetof(RetryKey, key), .is_required = true},
	{"extra", STORED_BOOL, offsetof(RetryKey, is_extra), .omits_zero = true},
	{0}};
const StoredObject snapshot_jobs_stored_key = {sizeof(RetryKey), .members = key_members};

/* What a condition's text and result can depend on. */
static char *
caller_settings(void)
{
	static const char *const names[] = {"search_path", "TimeZone", "DateStyle", "IntervalStyle",
										"standard_conforming_strings"};
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	for (size_t i = 0; i < lengthof(names); i++)
		stored_json_print(&json, names[i], GetConfigOption(names[i], false, false));
	appendStringInfoChar(&json, '}');
	return json.data;
}

/* Plans the query as the present role, which also checks the condition and the role's rights. */
static int64
estimate_rows(Oid table, const char *condition)
{
	const char *query = psprintf("SELECT FROM %s%s WHERE (%s\n)",
								 get_rel_relkind(table) == RELKIND_RELATION ? "ONLY " : "",
								 lookup_name(table), condition ? condition : "true");
	CachedPlan *plan;
	int64 rows;

	SPI_connect();
	if (condition)
		SPI_execute(psprintf("%s LIMIT 0", query), true, 0);
	plan = SPI_plan_get_cached_plan(SPI_prepare(query, 0, NULL));
	rows = (int64) linitial_node(PlannedStmt, plan->stmt_list)->planTree->plan_rows;
	ReleaseCachedPlan(plan, NULL);
	SPI_finish();
	return rows;
}

#define IS_FINISHED_FOR_GOOD                                                                       \
	"finished_at IS NOT NULL AND EXISTS (SELECT FROM pglsn_kafka.snapshot_chunks "                 \
	"WHERE xid = last_chunk AND " IS_PAST ")"

/* Removes the table's jobs that meet the condition, and returns how many were unfinished. */
static int
remove_jobs(Oid source, const char *condition)
{
	const List *unfinished =
		sql(psprintf("WITH gone AS (DELETE FROM pglsn_kafka.snapshot_jobs WHERE source = $1::oid "
					 "AND %s RETURNING *) SELECT count(*), mending, "
					 "bool_or(is_owed AND condition IS NULL AND keys IS NULL) FROM gone "
					 "WHERE NOT " IS_FINISHED " GROUP BY mending",
					 condition),
			OID_TEXT(source));
	int count = 0;

	foreach_row(row, unfinished)
	{
		count += atoi(row[0]);
		if (row[1])
			stale_marks_cancel_mending(source, strtoll(row[1], NULL, 10));
		if (sql_is_true(row[2]))
			stale_marks_add(source, STALE_ROWS_UNSENT, NULL);
	}
	return count;
}

static void
add_job(Oid source, Oid part, const char *condition, int64 rows, bool is_owed)
{
	if (source == part && !condition)
		remove_jobs(source, "keys IS NULL");
	else
		sql("DELETE FROM pglsn_kafka.snapshot_jobs WHERE source = $1::oid AND " IS_FINISHED_FOR_GOOD,
			OID_TEXT(source));
	sql("INSERT INTO pglsn_kafka.snapshot_jobs (source, part, condition, role, settings, rows_estimated, is_owed) "
		"VALUES ($1::oid, $2::oid, $3, $4::oid, $5::jsonb, $6::int8, $7::bool)",
		OID_TEXT(source), OID_TEXT(part), condition, condition ? OID_TEXT(GetUserId()) : NULL,
		condition ? caller_settings() : NULL, INT64_TEXT(rows), BOOL_TEXT(is_owed));
}

void
snapshot_jobs_add(Oid source, Oid part, const char *condition)
{
	add_job(source, part, condition, estimate_rows(part, condition), false);
}

void
snapshot_jobs_add_owed(Oid source, Oid part)
{
	add_job(source, part, NULL, estimate_rows(part, NULL), true);
}

bool
snapshot_jobs_try_add(Oid source, int64 rows)
{
	if (!ConditionalLockRelationOid(sql_own_table(JOBS), RowExclusiveLock) ||
		!sql_is_true(sql_value(sql(
			"SELECT (SELECT count(*) FROM pglsn_kafka.snapshot_jobs WHERE source = $1::oid) = count(*) "
			"FROM (SELECT FROM pglsn_kafka.snapshot_jobs WHERE source = $1::oid "
			"FOR UPDATE SKIP LOCKED) locked",
			OID_TEXT(source)))))
		return false;
	add_job(source, source, NULL, rows, false);
	return true;
}

void
snapshot_jobs_add_repair(Oid source, const List *keys, int64 mending)
{
	sql("INSERT INTO pglsn_kafka.snapshot_jobs (source, part, keys, rows_estimated, mending) "
		"VALUES ($1::oid, $1::oid, $2, $3::int8, $4::int8)",
		OID_TEXT(source), stored_json_print_list(&snapshot_jobs_stored_key, keys),
		INT64_TEXT(list_length(keys)), INT64_TEXT(mending));
}

void
snapshot_jobs_add_retry(Oid source, const List *keys)
{
	sql("INSERT INTO pglsn_kafka.snapshot_jobs (source, part, keys, rows_estimated) VALUES ($1::oid, $1::oid, $2, $3::int8)",
		OID_TEXT(source), stored_json_print_list(&snapshot_jobs_stored_key, keys),
		INT64_TEXT(list_length(keys)));
}

int
snapshot_jobs_remove(Oid source, bool retries_too)
{
	return remove_jobs(source, retries_too ? "true" : "NOT " SNAPSHOT_JOB_IS_RETRY);
}

void
snapshot_jobs_remove_past_repairs(void)
{
	if (ConditionalLockRelationOid(sql_own_table(JOBS), RowExclusiveLock))
		sql("DELETE FROM pglsn_kafka.snapshot_jobs WHERE id = ANY (ARRAY(SELECT id FROM pglsn_kafka.snapshot_jobs "
			"WHERE keys IS NOT NULL AND " IS_FINISHED_FOR_GOOD " FOR UPDATE SKIP LOCKED))");
}

static bool
is_own(const OwnScan *scan)
{
	return TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(scan->row->t_data));
}

bool
snapshot_jobs_have_retry(void)
{
	bool found = false;

	for (OwnScan scan = own_scan_begin(JOBS, 0, NULL); own_scan_next(&scan);)
		found |= own_scan_value(&scan, JOBS_KEYS) && !own_scan_value(&scan, JOBS_FINISHED_AT) &&
				 !is_own(&scan);
	return found;
}

bool
snapshot_jobs_have_own(Oid source)
{
	bool found = false;

	for (OwnScan scan = own_scan_begin(JOBS, 0, NULL); own_scan_next(&scan);)
		found |= DatumGetObjectId(own_scan_value(&scan, JOBS_SOURCE)) == source && is_own(&scan);
	return found;
}

/* The order is that of an index on the unfinished jobs. */
#define NEXT_JOB(is_unfinished)                                                                    \
	"SELECT id, source FROM pglsn_kafka.snapshot_jobs WHERE " is_unfinished                        \
	" AND (failed_at BETWEEN now() - interval '3 s' AND now()) IS NOT TRUE "                       \
	"AND id <> ALL ($1::int8[]) ORDER BY keys IS NULL, failed_at NULLS FIRST, id LIMIT 1"

bool
snapshot_jobs_next(SnapshotJob *job, const char *held, bool *may_be_reopened)
{
	const List *rows;

	if (!sql_try_lock_own_table(JOBS) || !sql_try_lock_own_table(CHUNKS))
		return false;
	if (*may_be_reopened)
		*may_be_reopened =
			sql("SELECT FROM pglsn_kafka.snapshot_jobs WHERE finished_at IS NOT NULL AND NOT " IS_FINISHED
				" LIMIT 1") != NIL;
	rows = sql(*may_be_reopened ? NEXT_JOB("NOT " IS_FINISHED) : NEXT_JOB("finished_at IS NULL"),
			   held);
	if (rows)
		*job = (SnapshotJob){.id = strtoll(((char **) linitial(rows))[0], NULL, 10),
							 .source = atooid(((char **) linitial(rows))[1])};
	return rows != NIL;
}

void
snapshot_jobs_lock_for_worker(void)
{
	writers_lock(writers_snapshot_lock());
}

bool
snapshot_jobs_have_no_worker(void)
{
	return LockAcquire(&writers_snapshot_lock()->tag, ExclusiveLock, false, true) !=
		   LOCKACQUIRE_NOT_AVAIL;
}

static void
remove_finished_retry(int64 id)
{
	sql("DELETE FROM pglsn_kafka.snapshot_jobs WHERE id = $1::int8 AND " SNAPSHOT_JOB_IS_RETRY,
		INT64_TEXT(id));
}

/*
 * Removes the chunks of jobs that sessions have removed. That reads every job, so with n pages of
 * jobs it is done for one job in n. The cost for each job then does not grow with their number.
 */
static void
remove_orphaned_chunks(int64 id)
{
	Relation jobs = table_open(sql_own_table(JOBS), AccessShareLock);
	BlockNumber pages = RelationGetNumberOfBlocks(jobs);

	table_close(jobs, NoLock);
	if (hash_bytes_uint32((uint32) id) % Max(pages, 1) == 0)
		sql("DELETE FROM pglsn_kafka.snapshot_chunks WHERE NOT EXISTS "
			"(SELECT FROM pglsn_kafka.snapshot_jobs WHERE id = job)");
}

/* A whole snapshot mends what has committed by the time that it reads its first row. */
static void
begin_mending(int64 id)
{
	const char *source =
		sql_value(sql("SELECT source FROM pglsn_kafka.snapshot_jobs WHERE id = $1::int8 "
					  "AND " SNAPSHOT_JOB_HAS_ALL_AHEAD " FOR UPDATE",
					  INT64_TEXT(id)));
	Mending mending;

	if (!source)
		return;
	mending = stale_marks_begin_mending();
	stale_marks_add_mending(atooid(source), MENDING_ROWS, &mending);
	sql("UPDATE pglsn_kafka.snapshot_jobs SET mending = $2::int8 WHERE id = $1::int8",
		INT64_TEXT(id), INT64_TEXT(mending.id));
}

static char **
note_start(int64 id)
{
	const List *rows = sql(
		"WITH own AS NOT MATERIALIZED (SELECT * FROM pglsn_kafka.snapshot_chunks WHERE job = $1::int8), "
		"last AS (SELECT xid, position FROM own ORDER BY xid DESC LIMIT 1), "
		"noted AS (SELECT xid, rows_sent FROM own WHERE rows_sent IS NOT NULL ORDER BY xid DESC LIMIT 1) "
		"UPDATE pglsn_kafka.snapshot_jobs SET started_at = coalesce(started_at, now()), "
		"last_chunk = (SELECT xid FROM last), "
		"finished_at = (SELECT now() FROM last WHERE position IS NULL), "
		"rows_sent = coalesce((SELECT rows_sent FROM noted), 0) + "
		"(SELECT coalesce(sum(rows), 0) FROM own WHERE xid > coalesce((SELECT xid FROM noted), 0)) "
		"WHERE id = $1::int8 "
		"RETURNING source, part, condition, coalesce(role, 0), settings, keys, (SELECT position FROM last), finished_at, "
		"coalesce(mending, 0)",
		INT64_TEXT(id));

	return rows ? linitial(rows) : NULL;
}

SnapshotJob *
snapshot_jobs_start(int64 id)
{
	SnapshotJob *job = palloc(sizeof(SnapshotJob));
	char **row;

	begin_mending(id);
	row = note_start(id);
	remove_orphaned_chunks(id);
	if (row && row[7])
		remove_finished_retry(id);
	if (!row || row[7])
		return NULL;
	*job = (SnapshotJob){.id = id,
						 .source = atooid(row[0]),
						 .part = atooid(row[1]),
						 .condition = row[2],
						 .role = atooid(row[3]),
						 .settings = row[4],
						 .mending = strtoll(row[8], NULL, 10),
						 .position = row[6]};
	if (row[5] && !(job->keys = stored_json_parse_list(&snapshot_jobs_stored_key, row[5])))
		PROBLEM_RAISE(RETRY_KEYS_MALFORMED);
	return job;
}

bool
snapshot_jobs_is_gone(int64 id)
{
	return sql_try_lock_own_table(JOBS) &&
		   !sql("SELECT FROM pglsn_kafka.snapshot_jobs WHERE id = $1::int8", INT64_TEXT(id));
}

const char *
snapshot_jobs_note_error(int64 id, const char *error)
{
	const char *table = sql_value(sql(
		"SELECT source::regclass FROM pglsn_kafka.snapshot_jobs WHERE id = $1::int8 AND error IS DISTINCT FROM $2",
		INT64_TEXT(id), error));

	sql("UPDATE pglsn_kafka.snapshot_jobs SET error = $2, failed_at = now() WHERE id IN "
		"(SELECT id FROM pglsn_kafka.snapshot_jobs WHERE id = $1::int8 FOR UPDATE SKIP LOCKED)",
		INT64_TEXT(id), error);
	return table;
}

void
snapshot_jobs_add_chunk(int64 id, uint64 xid, const char *position, int rows)
{
	sql("INSERT INTO pglsn_kafka.snapshot_chunks VALUES ($1::int8, $2::int8, $3, $4::int8)",
		INT64_TEXT(xid), INT64_TEXT(id), position, INT64_TEXT(rows));
}

void
snapshot_jobs_forget_chunk(uint64 xid)
{
	sql("DELETE FROM pglsn_kafka.snapshot_chunks WHERE xid = $1::int8", INT64_TEXT(xid));
}

void
snapshot_jobs_forget_all_chunks(void)
{
	sql("DELETE FROM pglsn_kafka.snapshot_chunks USING pglsn_kafka.snapshot_jobs "
		"WHERE job = id AND xid > coalesce(last_chunk, 0)");
}

void
snapshot_jobs_note_progress(int64 id, uint64 xid, int64 rows)
{
	const char *is_finished = sql_value(sql(
		"WITH job AS (UPDATE pglsn_kafka.snapshot_jobs j SET last_chunk = xid, error = NULL, failed_at = NULL, "
		"rows_sent = j.rows_sent + $3::int8, finished_at = CASE WHEN position IS NULL THEN now() END "
		"FROM pglsn_kafka.snapshot_chunks WHERE id = $1::int8 AND xid = $2::int8 RETURNING j.rows_sent, finished_at) "
		"UPDATE pglsn_kafka.snapshot_chunks SET rows_sent = job.rows_sent FROM job WHERE xid = $2::int8 "
		"RETURNING finished_at",
		INT64_TEXT(id), INT64_TEXT(xid), INT64_TEXT(rows)));

	if (is_finished)
		remove_finished_retry(id);

	/* Remove old chunks, for about one chunk in 64. */
	if (hash_bytes_uint32((uint32) xid) % 64 == 0)
		sql("DELETE FROM pglsn_kafka.snapshot_chunks WHERE xid IN (SELECT xid FROM pglsn_kafka.snapshot_chunks "
			"WHERE job = $1::int8 AND xid < $2::int8 ORDER BY xid LIMIT 1000) AND " IS_PAST,
			INT64_TEXT(id), INT64_TEXT(xid));
}
