/*
 * Lists the terms of retention in shared memory, for the worker and the metrics, and stops them all
 * at a gap in the stream. Each of these runs a transaction of its own.
 */
#ifndef PGLSN_RELAY_RETENTION_REVIEW_H
#define PGLSN_RELAY_RETENTION_REVIEW_H

/* Stops every term. Call it before anything records that the stream goes on beyond the gap. */
extern void retention_review_gap(const char *reason);

/* Call it once any gap is recorded, before the stream is read. */
extern void retention_review_approve(void);

/* Cheap, and waits for no lock. The worker gets no table until retention_review_approve() has run.
 */
extern void retention_review_refresh(void);

#endif
