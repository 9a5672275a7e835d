/*
 * What backfill() does for any server: the query by which it reads, whether its order is likely to
 * be the order of events, and the sending of a row's record.
 */
#ifndef PGLSN_API_BACKFILL_QUERY_H
#define PGLSN_API_BACKFILL_QUERY_H

#include "table/description.h"
#include "upstream/remote/remote.h"

/*
 * Its first column is tableoid, or a view's own OID. It is in the order of the primary key. The
 * server is NULL for this one.
 */
extern char *backfill_query_build(const Remote *server, const Description *source, char kind,
								  const char *condition);

extern void backfill_query_warn(const Remote *server, const Description *source);

/*
 * Sends a row's record. If that is too large for the WAL, or values were too large to be put in the
 * row at all, it sends a dead letter without the payload instead.
 */
extern void backfill_query_emit(const Record *record, bool lacks_values);

/* Tells the caller of its progress now and then. */
extern void backfill_query_count_row(const TableName *source, int64 *rows);

#endif
