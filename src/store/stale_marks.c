/*
 * The statements that write marks and mendings. None that a session runs for a migration reads a
 * table, since under SERIALIZABLE that could make two migrations conflict.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"

#include "server/sql.h"
#include "store/own_scan.h"
#include "store/stale_marks.h"

#define MARKS_CAUSE 3

static const char *const kind_names[MENDING_KIND_COUNT] = {
	[MENDING_BEGUN] = "begun",		 [MENDING_ACCEPTED] = "accepted",
	[MENDING_REPAIRED] = "repaired", [MENDING_ROWS] = "rows",
	[MENDING_RETRIED] = "retried",	 [MENDING_UNSKIPPED] = "unskipped",
	[MENDING_DECLINED] = "declined", [MENDING_REFUSED] = "refused",
	[MENDING_VERIFIED] = "verified"};

MendingKind
stale_marks_parse_kind(const char *name)
{
	MendingKind kind = 0;

	while (kind < MENDING_KIND_COUNT && strcmp(kind_names[kind], name) != 0)
		kind++;
	return kind;
}

void
stale_marks_add(Oid table, StaleCause cause, const char *text)
{
	sql("INSERT INTO pglsn_kafka.stale_marks (source, cause, words, xid, lsn, snapshot, since) "
		"VALUES ($1::oid, $2, $3, pg_current_xact_id(), pg_current_wal_insert_lsn(), "
		"pg_current_snapshot(), clock_timestamp())",
		OID_TEXT(table), stale_cause_name(cause), text);
}

void
stale_marks_add_from_stream(const StreamMark *mark)
{
	sql("INSERT INTO pglsn_kafka.stale_marks (source, cause, xid, lsn, commit_lsn, since) "
		"VALUES ($1::oid, $2, $3::xid8, $4::pg_lsn, $5::pg_lsn, "
		"timestamptz '2000-01-01 UTC' + $6::int8 * interval '1 microsecond')",
		OID_TEXT(mark->table), stale_cause_name(mark->cause), INT64_TEXT(mark->xid),
		LSN_TEXT(mark->row_lsn), LSN_TEXT(mark->commit_lsn), INT64_TEXT(mark->commit_time));
}

void
stale_marks_copy(Oid table, StaleCause from, StaleCause to)
{
	sql("INSERT INTO pglsn_kafka.stale_marks (source, cause, xid, lsn, commit_lsn, snapshot, since) "
		"SELECT source, $3, xid, lsn, commit_lsn, snapshot, since FROM pglsn_kafka.stale_marks "
		"WHERE source = $1::oid AND cause = $2 ORDER BY id",
		OID_TEXT(table), stale_cause_name(from), stale_cause_name(to));
}

bool
stale_marks_has(Oid table, StaleCause cause, bool even_of_this_transaction)
{
	bool found = false;

	for (OwnScan scan = own_scan_begin("stale_marks", BY_OID(table)); own_scan_next(&scan);)
		found |= strcmp(TextDatumGetCString(own_scan_value(&scan, MARKS_CAUSE)),
						stale_cause_name(cause)) == 0 &&
				 (even_of_this_transaction ||
				  !TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(scan.row->t_data)));
	return found;
}

const char *
stale_marks_find_locked(void)
{
	static const struct
	{
		const char *name;
		LOCKMODE mode;
	} tables[] = {{"stale_marks", RowExclusiveLock},	{"mendings", RowExclusiveLock},
				  {"left_topics", RowExclusiveLock},	{"captures", AccessShareLock},
				  {"sources", AccessShareLock},			{"snapshot_jobs", AccessShareLock},
				  {"snapshot_chunks", AccessShareLock}, {"installation", AccessShareLock}};

	for (size_t i = 0; i < lengthof(tables); i++)
	{
		Oid table = sql_own_table(tables[i].name);

		if (!OidIsValid(table) || !ConditionalLockRelationOid(table, tables[i].mode))
			return tables[i].name;
	}
	return NULL;
}

Mending
stale_marks_begin_mending(void)
{
	char **row =
		linitial(sql("SELECT nextval('pglsn_kafka.source_versions'), pg_current_snapshot()"));

	return (Mending){strtoll(row[0], NULL, 10), GetXLogInsertRecPtr(), row[1]};
}

static void
add_mending(Oid table, MendingKind kind, const Mending *mending, const char *note)
{
	sql("INSERT INTO pglsn_kafka.mendings VALUES ($1::oid, $2::int8, $3, $4, pg_current_xact_id(), "
		"$5::pg_lsn, $6::pg_snapshot, clock_timestamp())",
		OID_TEXT(table), INT64_TEXT(mending->id), kind_names[kind], note, LSN_TEXT(mending->lsn),
		mending->snapshot);
}

void
stale_marks_add_mending(Oid table, MendingKind kind, const Mending *mending)
{
	add_mending(table, kind, mending, NULL);
}

void
stale_marks_note(Oid table, MendingKind kind, const char *note)
{
	Mending now = stale_marks_begin_mending();

	add_mending(table, kind, &now, note);
}

void
stale_marks_cancel_mending(Oid table, int64 id)
{
	sql("DELETE FROM pglsn_kafka.mendings WHERE source = $1::oid AND id = $2::int8",
		OID_TEXT(table), INT64_TEXT(id));
}
