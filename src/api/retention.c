/*
 * set_retention(), and the trigger that holds plain SQL on pglsn_kafka.retention to its rules.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "pgtime.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "api/sql_function.h"
#include "catalog/lookup.h"
#include "ddl/new_routes.h"
#include "ddl/tracking.h"
#include "retention/scan.h"
#include "server/shared.h"
#include "server/sql.h"
#include "settings/settings.h"

static void
require_owner(Oid table)
{
	Oid owner = lookup_owner(table);

	if (OidIsValid(owner) && !has_privs_of_role(GetUserId(), owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to change the retention of table %s", lookup_name(table)),
				errhint("Retention deletes with the rights of the table's owner, so the role needs "
						"those."));
}

static void
require_room(Oid table)
{
	if (list_length(retention_list()) + !retention_find(table) > SHARED_MAX_RETENTIONS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("at most %d tables of a database can have retention", SHARED_MAX_RETENTIONS),
				errhint("A partitioned table counts as one."));
}

static void
require_fit(const Retention *retention, const List *members)
{
	if (!retention_is_relayed(retention->source, tracking_patterns()))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table %s is not relayed, so none of its rows is delivered",
					   lookup_name(retention->source)),
				errhint("First list it in pglsn_kafka.tables, or call pglsn_kafka.add_route()."));
	foreach_oid(oid, members)
		if (get_rel_relkind(oid) != RELKIND_FOREIGN_TABLE)
		{
			Relation member = relation_open(oid, NoLock);

			retention_check_member(retention->source, member);
			retention_check_deletion(member);
			relation_close(member, NoLock);
		}
}

static void
tell_of_zone(const Retention *retention)
{
	Oid type = retention_time_column(retention, retention->source).type;
	long offset;

	if (type == TIMESTAMPOID || type == DATEOID)
		ereport(
			pg_get_timezone_offset(session_timezone, &offset) && offset == 0 ? NOTICE : WARNING,
			errmsg("column \"%s\" of table %s has no time zone", retention->time_column,
				   lookup_name(retention->source)),
			errdetail(
				"A row goes once it is old enough in UTC and in each named TimeZone that is set "
				"for the database or a role. One that is written in a zone west of those goes early."),
			errhint("If sessions set a TimeZone of their own, change the column to timestamptz, "
					"or add a day to keep."));
}

static void
tell_of_other_tables(const Retention *retention, const List *members)
{
	const char *name = lookup_name(retention->source);

	foreach_oid(reached, retention_cascades(retention->source))
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("retention of table %s also deletes rows of table %s", name,
					   lookup_name(reached)),
				errdetail("A foreign key has ON DELETE CASCADE."));
	foreach_oid(child, find_all_inheritors(retention->source, NoLock, NULL))
		if (!list_member_oid(members, child) || get_rel_relkind(child) == RELKIND_FOREIGN_TABLE)
			ereport(NOTICE,
					errmsg("retention of table %s leaves table %s alone", name, lookup_name(child)),
					errdetail("The rows of a foreign partition, or of a child by inheritance, are "
							  "not its events."));
}

/*
 * Counts the rows that retention now covers, and says how many. It reads the pages, since a query
 * would run the owner's index expressions and policies as the caller.
 */
static int64
tell_of_rows(const Retention *retention, const List *members)
{
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
	int64 rows = 0, old = 0;

	foreach_oid(oid, members)
		if (get_rel_relkind(oid) == RELKIND_RELATION)
		{
			Relation member = relation_open(oid, NoLock);
			RowScan scan = retention_scan_begin(retention, member, NULL);
			ItemPointerData next;

			scan.strategy = strategy;
			ItemPointerSet(&next, 0, FirstOffsetNumber);
			retention_scan_read(&scan, &next, RelationGetNumberOfBlocks(member));
			rows += scan.found + scan.kept;
			old += scan.found;
			retention_scan_end(&scan);
			relation_close(member, NoLock);
		}
	ereport(
		NOTICE,
		errmsg_plural("retention covers the %lld row already in table %s",
					  "retention covers the %lld rows already in table %s", rows, (long long) rows,
					  lookup_name(retention->source)),
		rows == 0
			? 0
			: errdetail("Older than %s, and so to go now: %lld. A row from before the table was "
						"relayed, or from a gap, goes without being sent.",
						DatumGetCString(
							DirectFunctionCall1(interval_out, PointerGetDatum(&retention->keep))),
						(long long) old),
		rows == 0 ? 0 : errhint("pglsn_kafka.backfill() sends such rows."));
	return rows;
}

static int64
turn_on(const Retention *retention)
{
	List *members;

	retention_validate(retention);

	/* This keeps out DDL, but not writers. */
	LockRelationOid(retention->source, ShareUpdateExclusiveLock);
	members = lookup_members(retention->source, ShareUpdateExclusiveLock);
	(void) retention_time_column(retention, retention->source);
	require_fit(retention, members);
	require_room(retention->source);
	sql("INSERT INTO pglsn_kafka.retention VALUES ($1::oid, $2::interval, $3) "
		"ON CONFLICT (source) DO UPDATE SET keep = excluded.keep, time_column = $3",
		OID_TEXT(retention->source),
		DatumGetCString(DirectFunctionCall1(interval_out, PointerGetDatum(&retention->keep))),
		retention->time_column);

	new_routes_lock_out_writers(retention->source);

	/* Before the count, so that a row that is not sent is either counted or stops this term. */
	retention_begin_term(retention->source);
	new_routes_await_commits();
	tell_of_zone(retention);
	tell_of_other_tables(retention, members);
	return tell_of_rows(retention, members);
}

SQL_FUNCTION(pglsn_kafka_set_retention)
{
	Retention retention = {.source = PG_ARGISNULL(0) ? InvalidOid : PG_GETARG_OID(0)};

	PreventCommandIfReadOnly("set_retention()");
	if (!get_rel_name(retention.source))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("retention needs an existing table"),
				errhint("Pass the table's name as the first argument."));
	require_owner(retention.source);
	retention_lock(retention.source);
	if (PG_ARGISNULL(1))
	{
		retention_validate(&retention);
		sql("DELETE FROM pglsn_kafka.retention WHERE source = $1::oid", OID_TEXT(retention.source));
		retention_forget_terms(retention.source);
		PG_RETURN_INT64(0);
	}
	settings_refuse_with_remote("set_retention()", ONLY_INSIDE_HINT);
	retention.keep = *PG_GETARG_INTERVAL_P(1);
	retention.time_column = PG_ARGISNULL(2) ? NULL : NameStr(*PG_GETARG_NAME(2));
	PG_RETURN_INT64(turn_on(&retention));
}

static Retention
lock_policy(const TriggerData *trigger, HeapTuple tuple)
{
	Datum values[3];
	bool nulls[3];
	Retention retention;

	heap_deform_tuple(tuple, RelationGetDescr(trigger->tg_relation), values, nulls);
	retention = (Retention){.source = DatumGetObjectId(values[0]),
							.keep = *DatumGetIntervalP(values[1]),
							.time_column = nulls[2] ? NULL : NameStr(*DatumGetName(values[2]))};
	require_owner(retention.source);
	retention_lock(retention.source);
	return retention;
}

/*
 * An inserted row, as from a dump, has no term, and so is stopped. Its time_column is checked only
 * by the set_retention() that starts it: a dump may hold a policy that had stopped because that
 * column was dropped.
 */
SQL_FUNCTION(pglsn_kafka_on_retention_change)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	Retention first, updated;

	if (!CALLED_AS_TRIGGER(fcinfo) || sql_is_running() ||
		RelationGetRelid(trigger->tg_relation) != sql_own_table("retention") ||
		!TRIGGER_FIRED_FOR_ROW(trigger->tg_event) || !TRIGGER_FIRED_AFTER(trigger->tg_event))
		return PointerGetDatum(NULL);
	first = lock_policy(trigger, trigger->tg_trigtuple);
	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event))
	{
		retention_validate(&first);
		require_room(first.source);
	}
	if (!TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
	{
		retention_forget_terms(first.source);
		return PointerGetDatum(NULL);
	}
	updated = lock_policy(trigger, trigger->tg_newtuple);
	if (updated.source != first.source)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("retention cannot be moved to another table"),
				errhint("Call pglsn_kafka.set_retention() for each of the two."));
	retention_validate(&updated);
	(void) retention_time_column(&updated, updated.source);
	tell_of_zone(&updated);
	return PointerGetDatum(NULL);
}
