/*
 * What users have asked of retention, in pglsn_kafka.retention, and whether it may act, in
 * pglsn_kafka.retention_state. All of these need a transaction.
 *
 * Each set_retention() begins a term, in which every row that commits to the table is an event.
 * Whoever makes that doubtful, be it DDL or a starting relay, stops the term before the doubtful
 * rows can be mistaken for delivered ones. A stop is a row of its own, so recording one waits for
 * no transaction, and it can name a term that has yet to commit.
 *
 * A dump has the policies but no terms, so what it restores is stopped.
 */
#ifndef PGLSN_RETENTION_H
#define PGLSN_RETENTION_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

typedef struct Retention
{
	Oid source;
	Interval keep;
	const char *time_column; /* or NULL */
	uint64 term;			 /* 0 if it has had none */
	const char *stop;		 /* why nothing may be deleted, or NULL */
} Retention;

#define RETENTION_RESUME_HINT                                                                      \
	"Call pglsn_kafka.set_retention() again. If the table has rows that were never sent, first "   \
	"send those with pglsn_kafka.backfill()."

/* A list of Retention, ordered by OID. It leaves out tables that are gone. */
extern List *retention_list(void);

/* NULL if the table has none. */
extern Retention *retention_find(Oid source);

/* A list of Retention, with only the source and term, for terms that have yet to commit. */
extern List *retention_list_uncommitted(void);

extern void retention_begin_term(Oid source);
extern void retention_forget_terms(Oid source);

/* Does nothing to one that is stopped already. Otherwise it warns. */
extern void retention_stop(Retention *retention, const char *reason);
extern void retention_stop_all(const char *reason);

/* Records a value of pglsn_kafka.tables by which a table was judged to be relayed. */
extern void retention_note_tables(const char *tables);

/* Returns all those values, as strings, and leaves only that of a relay that is about to read. */
extern List *retention_exchange_tables(const char *tables);

/*
 * Whoever changes a policy waits here for the batch that is under way, and keeps out the next.
 * The worker only tries.
 */
extern void retention_lock(Oid source);
extern bool retention_try_share_lock(Oid source);

/*
 * Whoever takes away one of the ways in which a table is relayed, or begins a term, takes this
 * before judging whether it is relayed. Otherwise two could each count on what the other is
 * removing.
 */
extern void retention_lock_routes(Oid table);

/* Has the relay look at the policies again once this transaction ends. */
extern void retention_announce(void);

/* The name of a table, qualified and quoted. */
extern char *retention_table_name(Oid table);

#endif
