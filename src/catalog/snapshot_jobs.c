#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"

#include "catalog/own_scan.h"
#include "catalog/snapshot_jobs.h"
#include "catalog/stored_json.h"
#include "catalog/writers.h"
#include "server/sql.h"

#define JOBS "snapshot_jobs"
#define JOBS_KEYS 7
#define INT64_TEXT(number) psprintf(INT64_FORMAT, (int64) (number))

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

static int64
estimate_rows(Oid table, const char *condition)
{
	const char *query = psprintf(
		"SELECT FROM %s%s WHERE (%s\n)", get_rel_relkind(table) == RELKIND_RELATION ? "ONLY " : "",
		quote_qualified_identifier(get_namespace_name(get_rel_namespace(table)),
								   get_rel_name(table)),
		condition ? condition : "true");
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

void
snapshot_jobs_add(Oid source, Oid part, const char *condition)
{
	int64 rows = estimate_rows(part, condition);

	if (source == part && !condition)
		snapshot_jobs_remove(source, false);
	else
		sql("DELETE FROM pglsn_kafka.snapshot_jobs WHERE source = $1::oid AND finished_at IS NOT NULL",
			OID_TEXT(source));
	sql("INSERT INTO pglsn_kafka.snapshot_jobs (source, part, condition, role, settings, rows_estimated) "
		"VALUES ($1::oid, $2::oid, $3, $4::oid, $5::jsonb, $6::int8)",
		OID_TEXT(source), OID_TEXT(part), condition, condition ? OID_TEXT(GetUserId()) : NULL,
		condition ? caller_settings() : NULL, INT64_TEXT(rows));
}

void
snapshot_jobs_add_retry(Oid source, const char *keys, int count)
{
	sql("INSERT INTO pglsn_kafka.snapshot_jobs (source, part, keys, rows_estimated) VALUES ($1::oid, $1::oid, $2, $3::int8)",
		OID_TEXT(source), keys, INT64_TEXT(count));
}

int
snapshot_jobs_remove(Oid source, bool retries_too)
{
	return atoi(
		sql_value(sql("WITH gone AS (DELETE FROM pglsn_kafka.snapshot_jobs WHERE source = $1::oid "
					  "AND (keys IS NULL OR $2::bool) RETURNING finished_at) "
					  "SELECT count(*) FROM gone WHERE finished_at IS NULL",
					  OID_TEXT(source), BOOL_TEXT(retries_too))));
}

bool
snapshot_jobs_have_retry(void)
{
	bool found = false;

	if (OidIsValid(sql_own_table(JOBS)))
		for (OwnScan scan = own_scan_begin(JOBS, 0, NULL); own_scan_next(&scan);)
			found |= own_scan_value(&scan, JOBS_KEYS) &&
					 !TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(scan.row->t_data));
	return found;
}

bool
snapshot_jobs_next(SnapshotJob *job)
{
	Oid table = sql_own_table(JOBS);
	const List *rows =
		OidIsValid(table) && ConditionalLockRelationOid(table, AccessShareLock)
			? sql("SELECT id, source FROM pglsn_kafka.snapshot_jobs WHERE finished_at IS NULL "
				  "AND (failed_at BETWEEN now() - interval '3 s' AND now()) IS NOT TRUE "
				  "ORDER BY keys IS NULL, failed_at NULLS FIRST, id LIMIT 1")
			: NIL;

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

SnapshotJob *
snapshot_jobs_start(int64 id)
{
	const List *rows =
		sql("UPDATE pglsn_kafka.snapshot_jobs SET started_at = coalesce(started_at, now()) "
			"WHERE id = $1::int8 AND finished_at IS NULL "
			"RETURNING source, part, condition, coalesce(role, 0), settings, keys, position",
			INT64_TEXT(id));
	char **row = rows ? linitial(rows) : NULL;
	SnapshotJob *job = palloc(sizeof(SnapshotJob));

	sql("DELETE FROM pglsn_kafka.snapshot_chunks WHERE job NOT IN (SELECT id FROM pglsn_kafka.snapshot_jobs)");
	if (!row)
		return NULL;
	*job = (SnapshotJob){id,	 atooid(row[0]), atooid(row[1]), row[2], atooid(row[3]),
						 row[4], row[5],		 row[6]};
	return job;
}

bool
snapshot_jobs_exists(int64 id)
{
	return sql("SELECT FROM pglsn_kafka.snapshot_jobs WHERE id = $1::int8", INT64_TEXT(id)) != NIL;
}

bool
snapshot_jobs_note_error(int64 id, const char *error)
{
	bool is_new =
		sql("SELECT FROM pglsn_kafka.snapshot_jobs WHERE id = $1::int8 AND error IS DISTINCT FROM $2",
			INT64_TEXT(id), error) != NIL;

	sql("UPDATE pglsn_kafka.snapshot_jobs SET error = $2, failed_at = now() WHERE id IN "
		"(SELECT id FROM pglsn_kafka.snapshot_jobs WHERE id = $1::int8 FOR UPDATE SKIP LOCKED)",
		INT64_TEXT(id), error);
	return is_new;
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
	if (OidIsValid(sql_own_table("snapshot_chunks")))
		sql("DELETE FROM pglsn_kafka.snapshot_chunks");
}

void
snapshot_jobs_note_progress(int64 id, uint64 xid, int64 rows)
{
	const char *is_finished = sql_value(sql(
		"WITH gone AS (DELETE FROM pglsn_kafka.snapshot_chunks WHERE job = $1::int8 AND xid <= $2::int8 RETURNING *), "
		"last AS (SELECT position, sum(rows) OVER () AS rows FROM gone ORDER BY xid DESC LIMIT 1) "
		"UPDATE pglsn_kafka.snapshot_jobs SET position = last.position, error = NULL, failed_at = NULL, "
		"rows_sent = rows_sent + coalesce($3::int8, last.rows), "
		"finished_at = CASE WHEN last.position IS NULL THEN now() END "
		"FROM last WHERE id = $1::int8 RETURNING finished_at",
		INT64_TEXT(id), INT64_TEXT(xid), rows < 0 ? NULL : INT64_TEXT(rows)));

	if (is_finished)
		sql("DELETE FROM pglsn_kafka.snapshot_jobs WHERE id = $1::int8 AND keys IS NOT NULL",
			INT64_TEXT(id));
}
