/*
 * Locks that keep out the writers of several tables, without making a writer the victim of a
 * deadlock. DDL needs them where the server takes no lock itself, and a row could otherwise be
 * written under one description and committed under another.
 */
#ifndef PGLSN_SERVER_WRITERS_H
#define PGLSN_SERVER_WRITERS_H

#include "storage/lock.h"

#include "server/lists.h"

typedef struct TableLock
{
	LOCKTAG tag;
	LOCKMODE mode;
} TableLock;

/* These four only describe a lock. */
extern TableLock *writers_table_lock(Oid table, LOCKMODE mode);

/*
 * On the set of a schema's recorded tables. Whoever adds to it takes ShareLock before reading the
 * schema's name, and whoever renames the schema takes ExclusiveLock before listing them.
 */
extern TableLock *writers_schema_lock(Oid schema, LOCKMODE mode);

/* On an enum's labels: ShareLock to record a view that has them, ExclusiveLock to rename one. */
extern TableLock *writers_enum_lock(Oid type, LOCKMODE mode);

/* Held by the database's snapshot worker while it writes. */
extern TableLock *writers_snapshot_lock(void);

/* Takes one lock, or all of a list of TableLock, until the transaction ends. */
extern void writers_lock(const TableLock *lock);
extern void writers_lock_out(const List *locks);

/*
 * Like writers_lock_out(), for an application that must hardly notice: no writer queues behind a
 * wait for a long transaction, and any deadlock from now on fails this transaction. Each wait heeds
 * lock_timeout.
 */
extern void writers_lock_out_gently(const List *locks);

/*
 * The stream has a commit before other sessions see it, and long before if the commit waits for a
 * standby. This lists the ids of such transactions. Once those have ended, a new snapshot sees each
 * commit that was in the WAL before this call.
 */
extern List *writers_list_unseen_commits(void);

/* Undoes writers_lock_out(). */
extern void writers_let_in(const List *locks);

#endif
