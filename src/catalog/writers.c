/*
 * A writer may take the tables in any order, so holding one while waiting for the next can close a
 * cycle. The server looks for one only once a process has waited for deadlock_timeout. So each
 * attempt ends well before that, lets go of everything, and the next begins with the busy table.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/resowner.h"

#include "catalog/writers.h"
#include "server/clock.h"

static void
lock_by(Oid table, Instant deadline)
{
	long left_ms = clock_ms_until(deadline);
	int level;

	if (ConditionalLockRelationOid(table, ShareLock))
		return;
	if (left_ms == 0)
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("the table is busy"));
	level = NewGUCNestLevel();
	set_config_option("lock_timeout", psprintf("%ld", left_ms), PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	LockRelationOid(table, ShareLock);
	CHECK_FOR_INTERRUPTS(); /* the timeout may have struck as the lock was granted */
	AtEOXact_GUC(true, level);
}

/* Locks all of the tables, or else none and returns the one that was busy. */
static Oid
lock_all_by(const List *tables, Instant deadline)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile Oid busy = InvalidOid;

	BeginInternalSubTransaction(NULL);
	PG_TRY();
	{
		for (int i = 0; i < list_length(tables); i++)
			lock_by(busy = list_nth_oid(tables, i), deadline);
		ReleaseCurrentSubTransaction();
		busy = InvalidOid;
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
		CurrentResourceOwner = owner;
		if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
			ReThrowError(error);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	return busy;
}

void
writers_lock_out(List *tables)
{
	Oid busy = tables ? linitial_oid(tables) : InvalidOid;

	while (OidIsValid(busy))
	{
		Instant deadline = clock_after(clock_now(), DeadlockTimeout / 4);
		Oid first = busy;

		LockRelationOid(first, ShareLock);
		if (OidIsValid(busy = lock_all_by(tables, deadline)))
			UnlockRelationOid(first, ShareLock);
	}
}
