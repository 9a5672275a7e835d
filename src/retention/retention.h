/*
 * What users have asked of retention, in pglsn_kafka.retention, and whether it may act, in
 * pglsn_kafka.retention_state. All of these need a transaction.
 *
 * Each set_retention() begins a term. The call counts the rows that the table has then, and the
 * term promises that every later row is an event. A term is stopped before a row that breaks this
 * promise can be mistaken for a delivered one. The relay stops it at a row that it reads and does
 * not send (relay/read/retention_watch.h). For rows that it cannot read, as in a gap or in an
 * unlogged table, whoever makes the gap or runs the DDL stops it.
 *
 * A stop is a row of its own, so recording one waits for no transaction, and it can name a term
 * that has yet to commit. A dump has the policies but no terms, so what it restores is stopped.
 */
#ifndef PGLSN_RETENTION_RETENTION_H
#define PGLSN_RETENTION_RETENTION_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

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

#define RETENTION_RESUME_HINT                                                                      \
	"First send any rows that Kafka lacks with pglsn_kafka.backfill(), or they are deleted "       \
	"unsent. Then call pglsn_kafka.set_retention() again."

/* A list of Retention, ordered by OID. It leaves out tables that are gone. */
extern List *retention_list(void);

/* NULL if the table has none. */
extern Retention *retention_find(Oid source);

/* A list of Retention, of the table and those above it. */
extern List *retention_covering(Oid table);

/*
 * A list of Retention, with no `keep` or `time_column`, for each term that is not stopped. That
 * includes a term that has yet to commit, and the one that it is to replace.
 */
extern List *retention_list_live_terms(void);

/* Call it before the table's rows are counted. The relay watches the table from this moment. */
extern void retention_begin_term(Oid source);
extern void retention_forget_terms(Oid source);

/* Does nothing to one that is stopped already. Otherwise it warns. */
extern void retention_stop(Retention *retention, const char *reason);
extern void retention_stop_all(const char *reason);

/*
 * Whoever changes a policy waits here for the batch that is under way, and keeps out the next.
 * The worker only tries.
 */
extern void retention_lock(Oid source);
extern bool retention_try_share_lock(Oid source);

/* Has the relay look at the policies again once this transaction ends. */
extern void retention_announce(void);

#endif
