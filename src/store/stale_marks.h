/*
 * What may have made a captured table's topic differ from the table, and what was done about it.
 * store/capture_state.h works out a table's state from the two.
 *
 * A *stale mark* is a row of pglsn_kafka.stale_marks: a cause, and the transaction that brought it.
 * A *mending* is a row of pglsn_kafka.mendings: a snapshot, repair(), accept_stale() or the like,
 * with the PostgreSQL snapshot that was taken when it began. A migration only inserts into the two,
 * so it never waits for the relay or a repair, or conflicts with one. The
 * relay removes the rows that later ones have made needless.
 *
 * INVARIANT. A mark is cleared if, and only if, there is a mending that
 *
 *   - is of a kind that mends the mark's cause,
 *   - saw the mark's transaction as committed, or began later in that same transaction, and
 *   - has no unfinished job in snapshot_jobs.
 *
 * So the order in which the two rows are written does not matter. For example:
 *
 *   session  TRUNCATE t, in transaction 70
 *   session  repair('t') begins, sees 70, and queues a job of deletes
 *   relay    reads the TRUNCATE, and adds the mark for 70          stale: the job is unfinished
 *   relay    delivers the job                                      streaming
 *   relay    crashes, and its successor reads t's inserts again
 *   relay    finds the job's chunk lost, which reopens the job     stale, until it is sent again
 *
 * These need a transaction.
 */
#ifndef PGLSN_STORE_STALE_MARKS_H
#define PGLSN_STORE_STALE_MARKS_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

#include "table/stale_cause.h"

/*
 * Marks the table as of now, in this transaction. `text` is a clause to show in place of
 * stale_cause_text(), or NULL. It must hold no value of a row.
 */
extern void stale_marks_add(Oid table, StaleCause cause, const char *text);

/* Adds a mark for each that the table has of another cause, as of the same moment. */
extern void stale_marks_copy(Oid table, StaleCause from, StaleCause to);

/* Whether it has such a mark, even one that is cleared. This takes no predicate lock. */
extern bool stale_marks_has(Oid table, StaleCause cause, bool even_of_this_transaction);

/*
 * For the relay: locks the tables that it needs to read and write marks. Returns the name of one
 * that it would have to wait for, or NULL.
 */
extern const char *stale_marks_find_locked(void);

static inline bool
stale_marks_try_lock(void)
{
	return !stale_marks_find_locked();
}

/* A cause that the relay has read in the stream, perhaps long after it happened. */
typedef struct StreamMark
{
	Oid table;
	StaleCause cause;
	uint64 xid;
	XLogRecPtr row_lsn; /* of the transaction's last change with this cause */
	XLogRecPtr commit_lsn;
	TimestampTz commit_time;
} StreamMark;

extern void stale_marks_add_from_stream(const StreamMark *mark);

/* A stored mending has its kind's name, so the order is free. */
typedef enum MendingKind
{
	MENDING_BEGUN,	  /* the capture began on its topic; clears all */
	MENDING_ACCEPTED, /* accept_stale(); clears all */
	MENDING_REPAIRED, /* a repair() that withheld no delete; clears all but STALE_SKIPPING */
	MENDING_ROWS,	  /* a whole snapshot, or any other repair(); clears STALE_MENDED_BY_ROWS */
	MENDING_RETRIED, /* the last dead letter was retried; its jobs are all of the table's retries */
	MENDING_UNSKIPPED, /* skipped.operations lost a letter; clears STALE_SKIPPING */

	/* These clear nothing. */
	MENDING_DECLINED, /* a person wants no snapshot for the marks so far */
	MENDING_REFUSED,  /* the relay may start no snapshot for them, and the note says why */
	MENDING_VERIFIED, /* verify() ran to its end */

	MENDING_KIND_COUNT
} MendingKind;

/* The moment at which a mending began. */
typedef struct Mending
{
	int64 id; /* for its jobs; see snapshot_jobs_add_repair() */
	XLogRecPtr lsn;
	const char *snapshot;
} Mending;

/* Call it before reading the table or the topic. It needs a transaction that may write. */
extern Mending stale_marks_begin_mending(void);

/* Call it in the same transaction. With no job, the mending holds from the commit on. */
extern void stale_marks_add_mending(Oid table, MendingKind kind, const Mending *mending);

/* Both steps at once, for a mending that has no job of its own. `note` may be NULL. */
extern void stale_marks_note(Oid table, MendingKind kind, const char *note);

/* For a mending whose job is removed unfinished. */
extern void stale_marks_cancel_mending(Oid table, int64 id);

extern MendingKind stale_marks_parse_kind(const char *name);

#endif
