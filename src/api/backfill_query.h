/*
 * The query by which backfill() reads, and whether its order is likely to be the order of events.
 */
#ifndef PGLSN_BACKFILL_QUERY_H
#define PGLSN_BACKFILL_QUERY_H

#include "catalog/description.h"
#include "source/remote.h"

/*
 * Its first column is tableoid, or a view's own OID. It is in the order of the primary key. The
 * server is NULL for this one.
 */
extern char *backfill_query_build(const Remote *server, const Description *source, char kind,
								  const char *condition);

extern void backfill_query_warn(const Remote *server, const Description *source);

/* Tells the caller of its progress now and then. */
extern void backfill_query_count_row(const TableName *source, int64 *rows);

#endif
