/*
 * A writer may take tables in any order, so holding one lock while waiting for the next can close a
 * cycle. The server looks for a cycle only when a process has waited for deadlock_timeout. The
 * invariant: we never hold one of the locks while waiting that long for another. For example:
 *
 *   1. We want tables A and B. A writer has written to B.
 *   2. We lock A, and wait for B. The writer turns to A, and waits for us.
 *   3. After a quarter of deadlock_timeout we let go of A. The writer goes on, and commits.
 *   4. Our next attempt begins with B, and may wait for that as long as it takes, holding nothing.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"

#include "server/sql.h"
#include "server/writers.h"
#include "common/clock.h"
#include "server/compat.h"
#include "server/problem.h"

/* The sub-id in our locks on catalog objects, so that they never conflict with the server's. */
#define LOCK_SUBJECT 0x706b

/* For writers_lock_out_gently(). The first is the longest that writers queue behind one try. */
#define GENTLE_TRY_MS 50
#define GENTLE_TRIES 5

/* When a lock wait looks for a deadlock, after give_way_in_deadlocks(). */
#define FIRST_LOOK_MS 1
#define NEXT_LOOK_MS 200

static TimeoutId next_look;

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
set_deadlock_timeout(int milliseconds)
{
	set_config_option("deadlock_timeout", psprintf("%d", milliseconds), PGC_SUSET, PGC_S_SESSION,
					  GUC_ACTION_LOCAL, true, 0, false);
}

/*
 * Whether give_way_in_deadlocks() is in force. The setting is the only state, and the server resets
 * it when it releases the locks.
 */
static bool
is_giving_way(void)
{
	return next_look && DeadlockTimeout == FIRST_LOOK_MS;
}

/* Runs in a signal handler. The alert does nothing unless this process is waiting for a lock. */
static void
look_again(void)
{
	if (!is_giving_way())
		return;
	CheckDeadLockAlert();
	enable_timeout_after(next_look, NEXT_LOOK_MS);
}

/*
 * A deadlock fails the process that finds it, and each process looks only once in a wait, after
 * deadlock_timeout. Say that a migration has locked out an outbox's writers, and waits for a writer
 * of another table. If that writer turns to the outbox after the migration has looked, the writer
 * finds the deadlock. So until this transaction ends, each of its waits looks at once, and then
 * again more often than a writer would.
 */
static void
give_way_in_deadlocks(void)
{
	if (!next_look)
		next_look = RegisterTimeout(USER_TIMEOUT, look_again);
	set_deadlock_timeout(FIRST_LOOK_MS);
	enable_timeout_after(next_look, NEXT_LOOK_MS);
}

static void
lock_by(const TableLock *lock, Instant deadline)
{
	long left_ms = clock_ms_until(deadline);
	int level;

	if (LockAcquire(&lock->tag, lock->mode, false, true) != LOCKACQUIRE_NOT_AVAIL)
		return;
	if (left_ms == 0)
		PROBLEM_RAISE(TABLE_BUSY);
	level = push_lock_timeout(left_ms);
	writers_lock(lock);
	pop_lock_timeout(level);
}

/* If one of the locks is busy at the deadline, it keeps none and returns that one. */
static const TableLock *
lock_all_by(const List *locks, Instant deadline)
{
	Subtransaction sub = sql_sub_begin();
	const TableLock *volatile busy = NULL;

	PG_TRY();
	{
		for (int i = 0; i < list_length(locks); i++)
			lock_by(busy = list_nth(locks, i), deadline);
		sql_sub_end(sub, true);
		busy = NULL;
	}
	PG_CATCH();
	{
		ErrorData *error = sql_sub_catch(sub);

		if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
			ReThrowError(error);
		FreeErrorData(error);
	}
	PG_END_TRY();

	return busy;
}

/*
 * One attempt at all the locks, timed from when writers `began` to queue behind us. Returns the
 * lock that was busy, or NULL. We do not give way in deadlocks meanwhile, since the attempt's end
 * undoes any that it has caused.
 */
static const TableLock *
try_all(const List *locks, Instant began)
{
	const TableLock *busy;

	if (!is_giving_way())
		return lock_all_by(locks, clock_after(began, DeadlockTimeout / 4));
	set_deadlock_timeout(4 * GENTLE_TRY_MS);
	busy = lock_all_by(locks, clock_after(began, GENTLE_TRY_MS));
	give_way_in_deadlocks();
	return busy;
}

void
writers_lock_out(const List *locks)
{
	const TableLock *busy = locks ? linitial(locks) : NULL;

	while (busy)
	{
		Instant began = clock_now();
		const TableLock *first = busy;

		writers_lock(first);
		busy = try_all(locks, began);
		LockRelease(&first->tag, first->mode, false); /* after a success it is held twice */
		Assert(busy || compat_holds_lock(&first->tag, first->mode));
	}
	AcceptInvalidationMessages();
}

/* Waits for the transactions that keep the lock from us now. No writer queues behind this. */
static void
outwait_holders(const TableLock *lock)
{
	for (VirtualTransactionId *holder = GetLockConflicts(&lock->tag, lock->mode, NULL);
		 VirtualTransactionIdIsValid(*holder); holder++)
		(void) VirtualXactLock(*holder, true);
}

void
writers_lock_out_gently(const List *locks)
{
	give_way_in_deadlocks();
	for (int tries = 0; tries < GENTLE_TRIES; tries++)
	{
		for (int i = 0; i < list_length(locks); i++)
			outwait_holders(list_nth(locks, i));
		if (!try_all(locks, clock_now()))
		{
			AcceptInvalidationMessages();
			return;
		}
	}

	/* Long transactions keep overlapping, so only a place in the queue will get the locks. */
	writers_lock_out(locks);
}

List *
writers_list_unseen_commits(void)
{
	int count;
	VirtualTransactionId *committing = compat_list_committing(&count);
	const SnapshotData *running;
	List *committed = NIL;

	/* These may have written their commit record, and have yet to mark themselves committed. */
	while (count > 0 && compat_any_is_committing(committing, count))
	{
		CHECK_FOR_INTERRUPTS();
		pg_usleep(1000);
	}
	running = GetLatestSnapshot();
	for (uint32 i = 0; i < running->xcnt; i++)
		if (TransactionIdDidCommit(running->xip[i]))
			committed = lappend_oid(committed, running->xip[i]);

	/* A snapshot does not list those that began after the last to end. */
	for (TransactionId xid = running->xmax, end = ReadNextTransactionId();
		 TransactionIdPrecedes(xid, end); xid++)
		if (TransactionIdIsNormal(xid) && TransactionIdDidCommit(xid))
			committed = lappend_oid(committed, xid);
	return committed;
}

void
writers_let_in(const List *locks)
{
	ResourceOwner owner = CurrentResourceOwner;

	/* The subtransaction that took them has left them to its parent, not to our statement. */
	CurrentResourceOwner = CurTransactionResourceOwner;
	foreach_ptr(const TableLock, lock, locks)
		LockRelease(&lock->tag, lock->mode, false);
	CurrentResourceOwner = owner;
}
