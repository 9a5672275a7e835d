/*
 * What snapshots are to read, in pglsn_kafka.snapshot_jobs, and the chunks that were read,
 * in pglsn_kafka.snapshot_chunks. All of these need a transaction. relay/snapshot/snapshots.h has
 * the method.
 *
 * Sessions add and remove jobs, and the snapshot worker notes their progress. No session touches a
 * chunk's row, so the relay can remove one without waiting for any. A job is as far as the last of
 * its chunks that remains, even if it had been further, or had finished.
 */
#ifndef PGLSN_STORE_SNAPSHOT_JOBS_H
#define PGLSN_STORE_SNAPSHOT_JOBS_H

#include "table/stored_json.h"

/* A row to read again, because its dead letter is retried or repair() has found it to differ. */
typedef struct RetryKey
{
	Oid table;	   /* only in HEADER_CAPTURED_KEY, which has the same members but for the id */
	char *id;	   /* of the dead letter's event; NULL in a repair */
	List *columns; /* the names of the key's columns at that time */
	List *key;	   /* their values as text, or NULL */
	bool is_extra; /* in a repair: only such a key is sent as a delete if it has no row */
} RetryKey;

extern const StoredObject snapshot_jobs_stored_key;

typedef struct SnapshotJob
{
	int64 id;
	Oid source;
	Oid part; /* the table or the one partition that it reads */

	/* These are NULL without a condition. */
	char *condition;
	Oid role;
	char *settings; /* a JSON object of those under which it was written */

	List *keys;		/* of RetryKey; NIL unless it is a retry or a repair */
	int64 mending;	/* the id of its Mending, or 0 */
	char *position; /* see snapshot/scan.h; NULL at first */
} SnapshotJob;

/* Conditions on a row of snapshot_jobs. */
#define SNAPSHOT_JOB_IS_FINISHED                                                                   \
	"(finished_at IS NOT NULL AND EXISTS (SELECT FROM pglsn_kafka.snapshot_chunks c WHERE c.xid = last_chunk))"
#define SNAPSHOT_JOB_IS_RETRY "(keys IS NOT NULL AND mending IS NULL)"
#define SNAPSHOT_JOB_IS_WHOLE "(part = source AND num_nonnulls(condition, keys) = 0)"
#define SNAPSHOT_JOB_HAS_ALL_AHEAD                                                                 \
	"(" SNAPSHOT_JOB_IS_WHOLE " AND mending IS NULL AND started_at IS NULL)"

/*
 * Raises an error if the present role could not run the condition, which may be NULL. A snapshot of
 * the whole table replaces the table's other snapshots, and is a MENDING_ROWS from its start on.
 */
extern void snapshot_jobs_add(Oid source, Oid part, const char *condition);

/* Likewise, for rows that the topic has never had. Removing it unfinished marks the table stale. */
extern void snapshot_jobs_add_owed(Oid source, Oid part);

/*
 * For the relay: a snapshot of the whole table, whose size is about `rows`. It reads no user's
 * table. False if it would have to wait for a lock.
 */
extern bool snapshot_jobs_try_add(Oid source, int64 rows);

extern void snapshot_jobs_add_retry(Oid source, const List *keys);

/*
 * One of the jobs of a repair, whose Mending has this id. It reads its RetryKeys as a retry does.
 * But it stays for an hour after it has finished, so that a crash can reopen it.
 * cancel_snapshot() ends it.
 */
extern void snapshot_jobs_add_repair(Oid source, const List *keys, int64 mending);

/* Removes the table's jobs, and returns how many of them were unfinished. */
extern int snapshot_jobs_remove(Oid source, bool retries_too);

/* For the relay: removes the jobs of repairs that the stream cannot reopen any more. */
extern void snapshot_jobs_remove_past_repairs(void);

/* Whether another transaction's retry or repair is yet to be sent. */
extern bool snapshot_jobs_have_retry(void);

/* Whether this transaction has added a job for the table, which cannot start before the commit. */
extern bool snapshot_jobs_have_own(Oid source);

/*
 * Sets the id and source of the job whose turn it is, passing over those in the array `held`. False
 * if none is due, or a lock is in the way.
 *
 * A finished job is due again if its last chunk was forgotten. Only a look at every job finds that,
 * so it is made only while *may_be_reopened is set, and clears that when it finds none.
 */
extern bool snapshot_jobs_next(SnapshotJob *job, const char *held, bool *may_be_reopened);

/* Whether the job has been removed. False if that cannot be told without waiting for a lock. */
extern bool snapshot_jobs_is_gone(int64 id);

/*
 * A worker writes only with this lock, and only if its relay is still there after taking it. So
 * once a relay without a worker could get it, no earlier worker will write any more.
 */
extern void snapshot_jobs_lock_for_worker(void);
extern bool snapshot_jobs_have_no_worker(void);

/*
 * Notes that the job has started, and counts each of its remaining chunks as delivered. NULL if the
 * job is finished or gone.
 */
extern SnapshotJob *snapshot_jobs_start(int64 id);

/*
 * Stores the error, after which the job is not due for 3 seconds. Returns the name of its table if
 * the error is new, and otherwise NULL.
 */
extern const char *snapshot_jobs_note_error(int64 id, const char *error);

/* A chunk is known by the transaction that marks it. `position` is NULL for the last. */
extern void snapshot_jobs_add_chunk(int64 id, uint64 xid, const char *position, int rows);
extern void snapshot_jobs_forget_chunk(uint64 xid);

/* Removes every chunk that is not known to be delivered. */
extern void snapshot_jobs_forget_all_chunks(void);

/* Notes that the job's chunks up to this one are delivered, and adds `rows` to its count. */
extern void snapshot_jobs_note_progress(int64 id, uint64 xid, int64 rows);

#endif
