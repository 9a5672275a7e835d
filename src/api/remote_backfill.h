/*
 * backfill() of a remote table: reads it there, as the relay's role, and queues its rows here.
 */
#ifndef PGLSN_API_REMOTE_BACKFILL_H
#define PGLSN_API_REMOTE_BACKFILL_H

/* Returns how many rows it sent. */
extern int64 remote_backfill(const char *source, const char *condition);

#endif
