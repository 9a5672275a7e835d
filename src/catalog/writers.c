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
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/resowner.h"

#include "catalog/writers.h"
#include "common/clock.h"

/* Sets our lock on an object apart from the server's. */
#define LOCK_SUBJECT 0x706b

/* For writers_lock_out_gently(). The first is the longest that writers queue behind one try. */
#define GENTLE_TRY_MS 50
#define GENTLE_TRIES 5
#define GENTLE_DEADLOCK_MS 100
#define GENTLE_WAIT_MS 200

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

static int
push_lock_timeout(long milliseconds)
{
	int level = NewGUCNestLevel();

	set_config_option("lock_timeout", psprintf("%ld", milliseconds), PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	return level;
}

static void
pop_lock_timeout(int level)
{
	CHECK_FOR_INTERRUPTS(); /* the timeout may have struck as the lock was granted */
	AtEOXact_GUC(true, level);
}

static void
lock_by(const void *table_lock, Instant deadline)
{
	const TableLock *lock = table_lock;
	long left_ms = clock_ms_until(deadline);
	int level;

	if (LockAcquire(&lock->tag, lock->mode, false, true) != LOCKACQUIRE_NOT_AVAIL)
		return;
	if (left_ms == 0)
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("the table is busy"));
	level = push_lock_timeout(left_ms);
	writers_lock(lock);
	pop_lock_timeout(level);
}

static void
outwait_by(const void *transaction, Instant deadline)
{
	int level = push_lock_timeout(Max(clock_ms_until(deadline), 1));

	(void) VirtualXactLock(*(const VirtualTransactionId *) transaction, true);
	pop_lock_timeout(level);
}

/* Does `step` for all items. If one is busy at the deadline, it keeps no lock and returns that one.
 */
static const void *
try_all_by(void (*step)(const void *, Instant), const List *items, Instant deadline)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	const void *volatile busy = NULL;

	BeginInternalSubTransaction(NULL);
	PG_TRY();
	{
		for (int i = 0; i < list_length(items); i++)
			step(busy = list_nth(items, i), deadline);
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
		FreeErrorData(error);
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
		busy = try_all_by(lock_by, locks, deadline);
		LockRelease(&first->tag, first->mode, false); /* after a success it is held twice */
	}
	AcceptInvalidationMessages();
}

/*
 * Waits for the transactions that keep the lock from us now, and for no later ones. No writer
 * queues behind this. Each wait is short and has the server look for a deadlock anew, since a
 * writer may begin to wait for us at any time.
 */
static void
outwait_holders(const TableLock *lock, Instant give_up)
{
	for (VirtualTransactionId *holder = GetLockConflicts(&lock->tag, lock->mode, NULL);
		 VirtualTransactionIdIsValid(*holder); holder++)
		while (try_all_by(outwait_by, list_make1(holder),
						  Min(give_up, clock_after(clock_now(), GENTLE_WAIT_MS))))
			if (clock_now() >= give_up)
				ereport(
					ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("canceling statement due to lock timeout"),
					errhint(
						"End the open and prepared transactions that have written to the table."));
}

void
writers_lock_out_gently(const List *locks)
{
	Instant give_up = LockTimeout ? clock_after(clock_now(), LockTimeout) : INSTANT_NEVER;

	/* A deadlock fails whoever finds it. So look before the writers do, until we end. */
	set_config_option("deadlock_timeout", psprintf("%d", Min(DeadlockTimeout, GENTLE_DEADLOCK_MS)),
					  PGC_SUSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
	for (int tries = 0; tries < GENTLE_TRIES; tries++)
	{
		if (!try_all_by(lock_by, locks, clock_after(clock_now(), GENTLE_TRY_MS)))
			return;
		for (int i = 0; i < list_length(locks); i++)
			outwait_holders(list_nth(locks, i), give_up);
	}

	/* Long transactions keep overlapping, so only a place in the queue will get the locks. */
	writers_lock_out(locks);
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
