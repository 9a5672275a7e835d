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
#include "server/problem.h"
#include "server/shared.h"
#include "server/sql.h"
#include "settings/settings.h"

static void
require_owner(Oid table)
{
	Oid owner = lookup_owner(table);

	if (OidIsValid(owner) && !has_privs_of_role(GetUserId(), owner))
		PROBLEM_RAISE(RETENTION_DENIED, lookup_name(table));
}

static void
require_room(Oid table)
{
	if (list_length(retention_list()) + !retention_find(table) > SHARED_MAX_RETENTIONS)
		PROBLEM_RAISE(TOO_MANY_RETENTIONS, SHARED_MAX_RETENTIONS);
}

static void
require_fit(const Retention *retention, const List *members)
{
	if (!retention_is_relayed(retention->source, tracking_patterns()))
		PROBLEM_RAISE(RETENTION_UNRELAYED, lookup_name(retention->source));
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
		problem_report(
			PROBLEM(RETENTION_WITHOUT_ZONE, retention->time_column, lookup_name(retention->source)),
			pg_get_timezone_offset(session_timezone, &offset) && offset == 0 ? NOTICE : WARNING);
}

static void
tell_of_other_tables(const Retention *retention, const List *members)
{
	const char *name = lookup_name(retention->source);

	foreach_oid(reached, retention_cascades(retention->source))
		PROBLEM_WARN(RETENTION_CASCADES, name, lookup_name(reached));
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
		PROBLEM_RAISE(TABLE_NEEDED, "retention");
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
		PROBLEM_RAISE(RETENTION_MOVED);
	retention_validate(&updated);
	(void) retention_time_column(&updated, updated.source);
	tell_of_zone(&updated);
	return PointerGetDatum(NULL);
}
