/*
 * A writer may take the tables in any order, so holding one while waiting for the next can close a
 * cycle. The server looks for one only once a process has waited for deadlock_timeout. So each
 * attempt ends well before that, lets go of everything, and the next begins with the busy table.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/resowner.h"

#include "catalog/writers.h"
#include "common/clock.h"

/* Sets our lock on an object apart from the server's. */
#define LOCK_SUBJECT 0x706b

TableLock *
writers_table_lock(Oid table, LOCKMODE mode)
{
	TableLock *lock = palloc(sizeof(TableLock));

	SET_LOCKTAG_RELATION(lock->tag, MyDatabaseId, table);
	lock->mode = mode;
	return lock;
}

static TableLock *
object_lock(Oid catalog, Oid object, LOCKMODE mode)
{
	TableLock *lock = palloc(sizeof(TableLock));

	SET_LOCKTAG_OBJECT(lock->tag, MyDatabaseId, catalog, object, LOCK_SUBJECT);
	lock->mode = mode;
	return lock;
}

TableLock *
writers_schema_lock(Oid schema, LOCKMODE mode)
{
	return object_lock(NamespaceRelationId, schema, mode);
}

TableLock *
writers_enum_lock(Oid type, LOCKMODE mode)
{
	return object_lock(TypeRelationId, type, mode);
}

TableLock *
writers_snapshot_lock(void)
{
	return object_lock(RelationRelationId, InvalidOid, ExclusiveLock);
}

void
writers_lock(const TableLock *lock)
{
	LockAcquire(&lock->tag, lock->mode, false, false);
	AcceptInvalidationMessages();
}

static void
lock_by(const TableLock *lock, Instant deadline)
{
	long left_ms = clock_ms_until(deadline);
	int level;

	if (LockAcquire(&lock->tag, lock->mode, false, true) != LOCKACQUIRE_NOT_AVAIL)
		return;
	if (left_ms == 0)
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("the table is busy"));
	level = NewGUCNestLevel();
	set_config_option("lock_timeout", psprintf("%ld", left_ms), PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	writers_lock(lock);
	CHECK_FOR_INTERRUPTS(); /* the timeout may have struck as the lock was granted */
	AtEOXact_GUC(true, level);
}

/* Takes all of the locks, or else none and returns the one that was busy. */
static const TableLock *
lock_all_by(const List *locks, Instant deadline)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	const TableLock *volatile busy = NULL;

	BeginInternalSubTransaction(NULL);
	PG_TRY();
	{
		for (int i = 0; i < list_length(locks); i++)
			lock_by(busy = list_nth(locks, i), deadline);
		ReleaseCurrentSubTransaction();
		busy = NULL;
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
writers_lock_out(const List *locks)
{
	const TableLock *busy = locks ? linitial(locks) : NULL;

	while (busy)
	{
		Instant deadline = clock_after(clock_now(), DeadlockTimeout / 4);
		const TableLock *first = busy;

		writers_lock(first);
		busy = lock_all_by(locks, deadline);
		LockRelease(&first->tag, first->mode, false); /* after a success it is held twice */
	}
	AcceptInvalidationMessages();
}

void
writers_let_in(const List *locks)
{
	ResourceOwner owner = CurrentResourceOwner;
	ListCell *cell;

	/* The subtransaction that took them has left them to its parent, not to our statement. */
	CurrentResourceOwner = CurTransactionResourceOwner;
	foreach(cell, locks)
		LockRelease(&((TableLock *) lfirst(cell))->tag, ((TableLock *) lfirst(cell))->mode, false);
	CurrentResourceOwner = owner;
}
