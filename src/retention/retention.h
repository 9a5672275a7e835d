/*
 * Retention deletes an outbox's rows once they are delivered and old enough. A deleted row cannot
 * be sent later, so all of it serves one rule: delete a row only if the relay has sent it, or
 * set_retention() has counted it and so told the user that it would go unsent.
 *
 * Two facts together prove that a row may be deleted:
 *
 *   its cutoff   A cutoff is a snapshot, with the end of the WAL at that time (scan.h). One has
 *                seen the row, and the relay has confirmed its position, so the relay is past it.
 *   its term     Each set_retention() begins a term, which promises that every row that the call
 *                did not count is an event. Whoever finds a row that breaks the promise stops
 *                the term, and does so before the relay's position can pass that row.
 *
 * For example, table `outbox` has retention, in term 7:
 *
 *   1. A migration drops the table's route, and a writer then commits row R at position 100.
 *   2. The worker takes a cutoff at 120, which sees R, and waits for the relay to confirm 120.
 *   3. The relay reads R, and has no outlet for it. It commits a stop of term 7, and goes on.
 *   4. The relay confirms 120. The worker reads the term only now, finds the stop, and keeps R.
 *
 * The parts:
 *
 *   retention.c    policies and terms in our tables, and the DDL that stops a term
 *   rules.c        which tables can have retention
 *   review.c       the relay copies the terms to shared memory, and stops them all at a gap
 *   state.c        the state that users are shown
 *   worker.c       the process that deletes, and how the launcher starts it
 *   pass.c         the order and pace of the work on one table
 *   scan.c         cutoffs, and reading pages for rows that may go
 *   removal.c      DELETE and DROP TABLE, as the table's owner
 *
 *   api/retention.c                set_retention()
 *   relay/read/retention_watch.c   stops a term at a row that the relay reads and does not send
 *   ddl/new_routes.c               keeps writers out between a count and the commit of a route
 *
 * A policy is a row of pglsn_kafka.retention. Terms and stops are rows of
 * pglsn_kafka.retention_state. A stop is a row of its own, so recording one waits for no
 * transaction, and can name a term that has yet to commit. A dump has the policies but no terms, so
 * a restored policy is stopped.
 *
 * All functions here need a transaction.
 */
#ifndef PGLSN_RETENTION_RETENTION_H
#define PGLSN_RETENTION_RETENTION_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

#include "common/refusal_codes.h"
#include "server/lists.h"
#include "table/description.h"

typedef struct Retention
{
	Oid source;
	Interval keep;
	const char *time_column; /* or NULL */
	uint64 term;			 /* 0 if it has had none */
	const char *stop;		 /* why nothing may be deleted, or NULL */

	/* Where set_retention() was called, and its transaction. Release 0.2.0 stored neither. */
	XLogRecPtr since_lsn;
	TransactionId since_xid;
} Retention;

/* A list of Retention, ordered by OID. It leaves out tables that are gone. */
extern List *retention_list(void);

/* NULL if the table has none. */
extern Retention *retention_find(Oid source);

/* A list of Retention: that of the table, and those of the tables that it is a partition of. */
extern List *retention_covering(Oid table);

/*
 * A list of Retention, with no `keep` or `time_column`, for each term that is not stopped. That
 * includes a term that has yet to commit, and the one that it is to replace.
 */
extern List *retention_list_live_terms(void);

/*
 * Replaces the table's term. Call it before the table's rows are counted: the relay watches the
 * table from this moment, without waiting for the commit.
 */
extern void retention_begin_term(Oid source);
extern void retention_forget_terms(Oid source);

/*
 * Stops the term until the next set_retention(), and warns. A stopped term keeps its first reason.
 */
extern void retention_stop(Retention *retention, const char *reason);
extern void retention_stop_all(const char *reason);

/*
 * The lock on a table's policy. A session that changes the policy takes it exclusively, and so
 * waits for the batch that the worker is deleting. The worker shares it for each batch, and never
 * waits for it.
 */
extern void retention_lock(Oid source);
extern bool retention_try_share_lock(Oid source);

/*
 * Follows one table's DDL, given the table as it was recorded and as it is; either may be NULL. It
 * stops a term where the DDL makes rows that the stream cannot see, or takes away their time. It
 * runs in the DDL's transaction, so nobody sees the change without the stop.
 */
extern void retention_follow_ddl(const Description *old, const Description *current);

#endif
