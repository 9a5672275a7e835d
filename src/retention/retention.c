/*
 * Reads and writes policies, terms and stops, and follows the DDL that concerns them. retention.h
 * has the map of retention.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/partition.h"
#include "catalog/pg_extension.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/pg_lsn.h"
#include "utils/rel.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "catalog/lookup.h"
#include "store/own_scan.h"
#include "retention/retention.h"
#include "server/problem.h"
#include "server/shared.h"
#include "server/sql.h"
#include "table/description.h"

#define LOCK_POLICY 0x7072

#define POLICIES "retention"
#define POLICY_SOURCE 1
#define POLICY_KEEP 2
#define POLICY_TIME_COLUMN 3

/* A row with no note begins a term, and one with a note stops it. */
#define STATE "retention_state"
#define STATE_SOURCE 1
#define STATE_TERM 2
#define STATE_NOTE 3
#define STATE_SINCE_LSN 4
#define STATE_SINCE_XID 5

static bool announcing;

static uint64
term_of(const OwnScan *scan)
{
	return (uint64) DatumGetInt64(own_scan_value(scan, STATE_TERM));
}

static char *
note_of(const OwnScan *scan)
{
	Datum note = own_scan_value(scan, STATE_NOTE);

	return note ? TextDatumGetCString(note) : NULL;
}

static void
read_stop(Retention *retention)
{
	for (OwnScan scan = own_scan_begin(STATE, BY_OID(retention->source)); own_scan_next(&scan);)
		if (!retention->stop && term_of(&scan) == retention->term)
			retention->stop = note_of(&scan);
}

static void
read_state(Retention *retention)
{
	for (OwnScan scan = own_scan_begin(STATE, BY_OID(retention->source)); own_scan_next(&scan);)
		if (!note_of(&scan))
			retention->term = term_of(&scan);
	read_stop(retention);
	if (!retention->term)
		retention->stop = "it was restored or inserted, and not set by set_retention()";
}

static int
by_source(const ListCell *a, const ListCell *b)
{
	Oid first = ((Retention *) lfirst(a))->source, second = ((Retention *) lfirst(b))->source;

	return (first > second) - (first < second);
}

static List *
read_policies(int key_count, const Datum *keys)
{
	List *all = NIL;

	for (OwnScan scan = own_scan_begin(POLICIES, key_count, keys); own_scan_next(&scan);)
	{
		Retention *retention = palloc0(sizeof(Retention));
		Datum column = own_scan_value(&scan, POLICY_TIME_COLUMN);

		retention->source = DatumGetObjectId(own_scan_value(&scan, POLICY_SOURCE));
		retention->keep = *DatumGetIntervalP(own_scan_value(&scan, POLICY_KEEP));
		retention->time_column = column ? pstrdup(NameStr(*DatumGetName(column))) : NULL;
		read_state(retention);
		all = lappend(all, retention);
	}
	return all;
}

List *
retention_list(void)
{
	List *all = read_policies(0, NULL);
	ListCell *cell;

	foreach(cell, all)
		if (!get_rel_name(((Retention *) lfirst(cell))->source))
			all = foreach_delete_current(all, cell);
	list_sort(all, by_source);
	return all;
}

Retention *
retention_find(Oid source)
{
	List *found = read_policies(BY_OID(source));

	return found ? llast(found) : NULL;
}

List *
retention_covering(Oid table)
{
	List *found = NIL;

	foreach_oid(source, lcons_oid(table, get_partition_ancestors(table)))
	{
		Retention *retention = retention_find(source);

		if (retention)
			found = lappend(found, retention);
	}
	return found;
}

List *
retention_list_live_terms(void)
{
	SnapshotData dirty;
	List *all = NIL;
	OwnScan scan;

	InitDirtySnapshot(dirty);
	scan.table = table_open(sql_own_table(STATE), AccessShareLock);
	scan.scan = systable_beginscan(scan.table, InvalidOid, false, &dirty, 0, NULL);
	while (own_scan_next(&scan))
		if (!note_of(&scan))
		{
			Retention *retention = palloc0(sizeof(Retention));

			retention->source = DatumGetObjectId(own_scan_value(&scan, STATE_SOURCE));
			retention->term = term_of(&scan);
			retention->since_lsn = DatumGetLSN(own_scan_value(&scan, STATE_SINCE_LSN));
			retention->since_xid = DatumGetTransactionId(own_scan_value(&scan, STATE_SINCE_XID));
			read_stop(retention);
			if (!retention->stop)
				all = lappend(all, retention);
		}
	return all;
}

/* The row bypasses triggers and logical decoding, so that no publication carries it elsewhere. */
static void
add_state(Oid source, uint64 term, const char *note)
{
	Relation table = table_open(sql_own_table(STATE), RowExclusiveLock);
	Datum values[] = {ObjectIdGetDatum(source), Int64GetDatum((int64) term),
					  CStringGetTextDatum(note ? note : ""), LSNGetDatum(GetXLogInsertRecPtr()),
					  TransactionIdGetDatum(GetTopTransactionId())};
	bool nulls[] = {false, false, !note, note != NULL, note != NULL};

	Assert(term != 0);
	heap_insert(table, heap_form_tuple(RelationGetDescr(table), values, nulls),
				GetCurrentCommandId(true), HEAP_INSERT_NO_LOGICAL, NULL);
	table_close(table, NoLock);
	CommandCounterIncrement();
}

static void
tell_relay(void)
{
	SharedRelay *relay;
	int pid = 0;

	shared_lock(LW_EXCLUSIVE);
	if ((relay = shared_find(MyDatabaseId)))
	{
		relay->control.retention_changed++;
		pid = relay->status.pid;
	}
	shared_unlock();
	shared_wake(pid);
}

/*
 * Tells the relay after the commit's locks are released. A transaction callback would run before
 * the commit's invalidations are sent, and the relay could then read a renamed table's old name.
 */
static void
on_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *argument)
{
	if (!announcing || !is_top_level || phase != RESOURCE_RELEASE_AFTER_LOCKS)
		return;
	announcing = false;
	if (is_commit)
		tell_relay();
}

/* Has the relay read the policies and terms again once this transaction has committed. */
static void
tell_relay_at_commit(void)
{
	static bool registered;

	if (!shared)
		return;
	if (!registered)
		RegisterResourceReleaseCallback(on_release, NULL);
	registered = announcing = true;
}

void
retention_forget_terms(Oid source)
{
	own_scan_delete_all(STATE, BY_OID(source));
	tell_relay_at_commit();
}

void
retention_begin_term(Oid source)
{
	uint64 term;

	if (!pg_strong_random(&term, sizeof(term)))
		PROBLEM_RAISE(NO_RANDOM_VALUES);
	retention_forget_terms(source);
	add_state(source, term | 1, NULL); /* 0 stands for no term */
	if (shared)
		tell_relay();
}

void
retention_stop(Retention *retention, const char *reason)
{
	if (retention->stop)
		return;
	retention->stop = reason;
	add_state(retention->source, retention->term, reason);
	tell_relay_at_commit();
	PROBLEM_WARN(RETENTION_STOPPED, lookup_name(retention->source), reason);
}

static void
stop_each(const List *retentions, const char *reason)
{
	foreach_ptr(Retention, retention, retentions)
		retention_stop(retention, reason);
}

void
retention_stop_all(const char *reason)
{
	stop_each(retention_list_live_terms(), reason);
}

static bool
acquire(Oid source, LOCKMODE mode, bool wait)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, ExtensionRelationId, source, LOCK_POLICY);
	return LockAcquire(&tag, mode, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

void
retention_lock(Oid source)
{
	(void) acquire(source, ExclusiveLock, true);
}

bool
retention_try_share_lock(Oid source)
{
	return acquire(source, ShareLock, false);
}

static void
follow_column(Retention *retention, const Description *old, const Description *current)
{
	const char *name = retention->time_column;
	int at = name ? columns_find(old->columns, old->column_count, name) : -1;
	const RowColumn *column;

	if (at < 0 || at >= current->column_count)
		return;
	column = &current->columns[at];
	if (!column->name)
		retention_stop(retention, psprintf("its time_column \"%s\" was dropped", name));
	else if (column->type != old->columns[at].type)
		retention_stop(retention, psprintf("its time_column \"%s\" got another type", name));
	if (column->name && strcmp(column->name, name) != 0)
		sql("UPDATE pglsn_kafka.retention SET time_column = $2 WHERE source = $1::oid",
			OID_TEXT(retention->source), column->name);
}

void
retention_follow_ddl(const Description *old, const Description *current)
{
	Retention *own = old ? retention_find(old->table.oid) : NULL;
	List *above;

	if (own && !current)
	{
		ereport(
			NOTICE, errmsg("the retention of table %s ends with it", description_name(old)),
			errhint("A table that takes its place needs pglsn_kafka.set_retention() of its own."));
		own_scan_delete_all(POLICIES, BY_OID(own->source));
		retention_forget_terms(own->source);
	}
	if (!current)
		return;
	if (own)
	{
		follow_column(own, old, current);
		tell_relay_at_commit(); /* shared memory has the table's name, which may have changed */
	}
	if (current->unlogged && (old || current->parent))
		stop_each(retention_covering(current->table.oid),
				  psprintf("table %s was unlogged", description_name(current)));
	if (current->parent && (!old || old->parent != current->parent) &&
		(above = retention_covering(current->parent)) &&
		lookup_have_pages(lookup_members(current->table.oid, AccessShareLock)))
		stop_each(above,
				  psprintf("partition %s was attached with rows in it", description_name(current)));
}
