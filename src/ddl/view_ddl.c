/*
 * The server does not tell of a view when its table's column or an enum's label is renamed, though
 * the view's recorded text has both. So these functions find the views that such DDL concerns.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "store/routes.h"
#include "table/rules.h"
#include "store/sources.h"
#include "ddl/view_ddl.h"
#include "catalog/view_query.h"
#include "server/writers.h"
#include "server/fixed_settings.h"
#include "server/problem.h"
#include "server/sql.h"

static void
lock_what_it_reads(const Description *view)
{
	if (!view || !view->query || !OidIsValid(view->query->table))
		return;
	LockRelationOid(view->query->table, AccessShareLock);
	foreach_oid(type, view->query->enums)
		writers_lock(writers_enum_lock(type, ShareLock));
}

void
view_ddl_lock(Oid relation)
{
	char kind = get_rel_relkind(relation);

	if (kind != RELKIND_VIEW && kind != '\0')
		return;
	lock_what_it_reads(sources_recorded(relation));
	lock_what_it_reads(sources_describe(relation));
}

/*
 * Whether DDL must be refused if it leaves the view unfit to relay. That holds for a view with a
 * route of its own. It holds for a listed view too, unless its table is relayed in its place, or a
 * dump is being restored, which must succeed whatever the list names.
 */
static bool
must_be_relayed(const Description *old, const Description *view, const List *patterns,
				TrackingCause cause)
{
	if (view->route && !view->route->automatic)
		return true;
	return (view->route || rules_is_listed(view, patterns)) &&
		   (old || (cause == TRACKING_DEFINITION && !sources_come_from_dump())) &&
		   !rules_has_automatic_route(sources_recorded(view->query->table));
}

bool
view_ddl_admit(const Description *old, const Description *view, const List *patterns,
			   TrackingCause cause)
{
	const ViewQuery *query = view->query;

	/*
	 * The owner's rights do not count when a route is set. add_route() has checked that its caller
	 * may read the table, and a dump restores routes before it restores grants.
	 */
	if (!query->problem || (query->lacks_rights && cause == TRACKING_ROUTE && view->route))
		return true;
	if (must_be_relayed(old, view, patterns, cause))
		problem_raise(problem_passing_on(
			PROBLEM(VIEW_REFUSED, description_name(view), query->problem),
			query->lacks_rights ? ERRCODE_INSUFFICIENT_PRIVILEGE : ERRCODE_FEATURE_NOT_SUPPORTED,
			NULL, query->hint));
	if (rules_match(patterns, view->table.schema, view->table.name) == TABLE_MATCH_LITERAL)
		problem_warn_hint(PROBLEM(LISTED_VIEW_REFUSED, description_name(view), query->problem),
						  "%s", query->hint);
	return false;
}

/*
 * Locks the table and all below it against new partitions. False if that needs a wait, without
 * `wait`.
 */
static bool
hold(Oid table, bool wait)
{
	if (wait)
		LockRelationOid(table, ShareUpdateExclusiveLock);
	else if (!ConditionalLockRelationOid(table, ShareUpdateExclusiveLock))
		return false;
	foreach_oid(child, get_rel_name(table) ? find_inheritance_children(table, NoLock) : NIL)
		if (!hold(child, wait))
			return false;
	return true;
}

bool
view_ddl_hold_table(const Description *view, const List *patterns)
{
	return hold(view->query->table, sources_view_route(view, patterns) != NULL);
}

void
view_ddl_prepare(const Description *view, const List *patterns)
{
	int level;

	if (!sources_view_route(view, patterns))
	{
		if (view->route || rules_is_listed(view, patterns))
			PROBLEM_WARN(VIEW_PASSED_OVER, description_name(view));
		return;
	}

	/* Better an error now than a dead letter for each row. */
	level = fixed_settings_push(true);
	view_query_parse(view->query);
	AtEOXact_GUC(true, level);
}

void
view_ddl_drop(const Description *old, const List *patterns)
{
	const char *table = get_rel_name(old->query->table);

	if (table && sources_view_route(old, patterns))
		PROBLEM_WARN(VIEW_DROPPED, table, description_name(old));
}

static bool
is_locked_exclusively(Oid oid)
{
	Relation table = table_open(oid, AccessShareLock);
	bool locked = CheckRelationLockedByMe(table, AccessExclusiveLock, false);

	table_close(table, NoLock);
	return locked;
}

List *
view_ddl_table(const Description *old, const Description *table, const List *patterns,
			   TrackingCause cause)
{
	bool renamed = cause != TRACKING_ROUTE && rules_has_automatic_route(table) &&
				   !rules_has_automatic_route(old);
	List *recorded = sources_recorded_views(table->table.oid);
	List *views = NIL;

	if (!recorded || (!renamed && !is_locked_exclusively(table->table.oid)))
		return NIL;
	foreach_ptr(const Description, view, recorded)
	{
		Route *route = renamed ? sources_view_route(view, patterns) : NULL;

		views = lappend_oid(views, view->table.oid);
		if (old && strcmp(description_name(old), description_name(table)) != 0 &&
			sources_view_route(view, patterns))
			PROBLEM_WARN(VIEW_KEEPS_TABLE, description_name(view), description_name(table));
		if (!route || !route->automatic)
			continue;
		route->automatic = false;
		routes_store(view->table.oid, route);
		ereport(NOTICE,
				errmsg("pglsn_kafka added a route to relay view %s", description_name(view)),
				errdetail("The view was relayed before this change."),
				errhint("pglsn_kafka.drop_route() removes it."));
	}
	return views;
}

/*
 * Renaming a label locks no table. A writer could put a row in the WAL under the old label, and
 * commit it after the view was recorded with the new one. So this locks out the writers of the
 * relayed views' tables, and starts over if it finds more views once it has the locks.
 */
List *
view_ddl_enum(Oid type, const List *patterns)
{
	List *locks = list_make1(writers_enum_lock(type, ExclusiveLock));
	List *views = NIL;

	for (;;)
	{
		int known = list_length(views);
		ListCell *cell;

		writers_lock_out(locks);
		foreach_oid(
			oid, sql_oids(sql("SELECT relid FROM pglsn_kafka.sources WHERE description ? 'query'")))
		{
			const Description *view = sources_describe(oid);

			if (!view || !view->query || !list_member_oid(view->query->enums, type))
				continue;
			views = list_append_unique_oid(views, view->table.oid);
		}
		if (list_length(views) == known)
			return views;
		writers_let_in(locks);
		for_each_from(cell, views, known)
		{
			const Description *view = sources_recorded(lfirst_oid(cell));

			if (view && sources_view_route(view, patterns))
				foreach_oid(member, find_all_inheritors(view->query->table, AccessShareLock, NULL))
					locks = lappend(locks, writers_table_lock(member, ShareLock));
		}
	}
}
