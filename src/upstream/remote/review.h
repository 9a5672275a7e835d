/*
 * Compares the remote server's catalog with what the relay remembers of it. That takes the place of
 * following DDL, which cannot be done there: it keeps our publication complete, remembers the names
 * under which rows may come, and notices when a plugin has left out rows that were events.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_REVIEW_H
#define PGLSN_UPSTREAM_REMOTE_REVIEW_H

#include "server/row.h"

/* Before a pgoutput slot is made, which must be the younger of the two. */
extern void remote_review_make_publication(void);

/* Raises an error if the list of tables looks so wrong that it would discard a slot's backlog. */
extern void remote_review_check_backlog(void);

/* Raises an error if rows were missed or would be. It forgets tables that ended before that LSN. */
extern void remote_review_run(XLogRecPtr delivered);

/* Asks whether that is needed, without waiting; and does it if the last answer said so. */
extern void remote_review_ask(void);
extern void remote_review_run_if_due(XLogRecPtr delivered);

/*
 * Whether the publication has been dropped. The second raises that as an error, once `delivered`
 * has come to where it was noticed.
 */
extern bool remote_review_found_drop(void);
extern void remote_review_raise_if_dropped(XLogRecPtr delivered);

/* Grows with each run, after which nothing that pointed into the link's state is valid. */
extern uint64 remote_review_count(void);

/* A transaction id such that all before it had ended by that place; invalid if none is known. */
extern TransactionId remote_review_horizon_at(XLogRecPtr lsn);

/* Whether the publication gives the rows of partitions as those of the table above. */
extern bool remote_review_is_via_root(void);

#endif
