/*
 * Lists the terms of retention in shared memory, for the worker and the metrics, and stops them all
 * at a gap in the stream. Each of these runs a transaction of its own.
 */
#ifndef PGLSN_RETENTION_REVIEW_H
#define PGLSN_RETENTION_REVIEW_H

/* Stops every term. Call it before anything records that the stream goes on beyond the gap. */
extern void retention_review_gap(const char *reason);

/*
 * Lets the worker act on the live terms. Call it once any gap is recorded, before the stream is
 * read.
 */
extern void retention_review_approve(void);

/*
 * For each turn of the relay: lists the terms again if they may have changed. It waits for no lock.
 */
extern void retention_review_refresh(void);

#endif
