/*
 * The locks and waits by which backfill() and set_retention() miss no row of a table whose route is
 * new.
 */
#include "postgres.h"

#include "storage/lmgr.h"

#include "catalog/lookup.h"
#include "ddl/new_routes.h"
#include "store/sources.h"
#include "ddl/tracking.h"
#include "server/writers.h"

/*
 * The OIDs of the tables, with their partitions, whose rows take a route or a view that this
 * transaction has made or changed.
 */
static List *
rerouted_tables(LOCKMODE mode)
{
	List *recorded_here = sources_recorded_here();
	List *patterns = recorded_here ? tracking_patterns() : NIL;
	List *tables = NIL;

	foreach_oid(oid, recorded_here)
	{
		const Description *source = sources_recorded(oid);

		if (source && sources_is_relayed(source, patterns))
			tables = list_concat_unique_oid(
				tables,
				lookup_members(source->query ? source->query->table : source->table.oid, mode));
	}
	return tables;
}

static bool
is_rerouted(Oid table)
{
	List *rerouted = rerouted_tables(NoLock);

	foreach_oid(member, rerouted ? lookup_members(table, NoLock) : NIL)
		if (list_member_oid(rerouted, member))
			return true;
	return false;
}

static void
explain_wait(void *argument)
{
	errcontext("waiting for the writers of a table whose route this transaction has changed");
	if (geterrcode() == ERRCODE_T_R_DEADLOCK_DETECTED)
		errhint("Make all routes first, then call backfill() and set_retention(), and lock other "
				"tables in a transaction of their own.");
	else if (geterrcode() == ERRCODE_LOCK_NOT_AVAILABLE)
		errhint("End the open and prepared transactions that have written to the table.");
}

void
new_routes_lock_out_writers(Oid table)
{
	ErrorContextCallback context = {.previous = error_context_stack, .callback = explain_wait};
	List *locks = NIL;

	if (!is_rerouted(table))
		return;

	/*
	 * Lock every rerouted table now, and not only this one. If a later call had to lock a second
	 * table, it would deadlock with a writer that holds the second and waits for the first.
	 * ShareUpdateExclusiveLock keeps new partitions out while the list is made.
	 */
	foreach_oid(rerouted, rerouted_tables(ShareUpdateExclusiveLock))
		locks = lappend(locks, writers_table_lock(rerouted, ShareLock));
	error_context_stack = &context;
	writers_lock_out_gently(locks);
	error_context_stack = context.previous;
}

void
new_routes_await_commits(void)
{
	foreach_oid(xid, writers_list_unseen_commits())
		XactLockTableWait(xid, NULL, NULL, XLTW_None);
}
