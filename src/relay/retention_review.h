/*
 * The relay's part in retention. It alone knows where its stream has a gap and which tables it
 * passes over, so it stops the terms that those touch, and lists the others in shared memory for
 * the worker. Each of these runs a transaction of its own.
 */
#ifndef PGLSN_RETENTION_REVIEW_H
#define PGLSN_RETENTION_REVIEW_H

#include "access/xlogdefs.h"

/* Stops every term. Call it before anything records that the stream goes on beyond the gap. */
extern void retention_review_gap(const char *reason);

/* Call it before reading from `position`. */
extern void retention_review_start(XLogRecPtr position);

/* Cheap, and waits for no lock. The worker gets no table until retention_review_start() has run. */
extern void retention_review_refresh(void);

#endif
