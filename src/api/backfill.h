/*
 * backfill(): reads a table or view with the caller's rights and emits its rows as records.
 */
#ifndef PGLSN_BACKFILL_H
#define PGLSN_BACKFILL_H

#include "nodes/plannodes.h"

/*
 * While there was one function of that name, GRANT and REVOKE could leave out its arguments. For
 * such a statement this gives a copy that has them, and any other it returns as it is.
 */
extern PlannedStmt *backfill_complete_grant(PlannedStmt *statement);

#endif
