/*
 * For the functions that take a captured table's name as text.
 */
#ifndef PGLSN_API_CAPTURED_TABLE_H
#define PGLSN_API_CAPTURED_TABLE_H

#include "fmgr.h"

#include "upstream/visit.h"

/* The table is as last recorded, with its capture and filter. */
typedef void (*CapturedVisitor)(Visit *visit, const Description *table, void *argument);

/*
 * Begins a visit, finds the table that the function's first argument names, and calls `visitor`.
 * Raises an error unless the table has a capture of its own, and the caller may read all of its
 * rows. The table stays locked as by a SELECT. `function` is like "verify()", and `verb` completes
 * "permission denied to ... table".
 */
extern void captured_table_visit(FunctionCallInfo fcinfo, const char *function, const char *verb,
								 CapturedVisitor visitor, void *argument);

/* The OID of the table that the first argument names, which need not be captured. */
extern Oid captured_table_find(FunctionCallInfo fcinfo, const char *function);

/* Returns the captured table. With `or_partition`, the one that is given may be below that. */
extern Oid captured_table_require(Oid table, bool or_partition);

#endif
