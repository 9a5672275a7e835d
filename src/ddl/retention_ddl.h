/*
 * Keeps retention in step with DDL, and stops it where DDL gives a table rows that the stream
 * cannot see. It runs in the DDL's transaction, so nobody sees the change without the stop.
 */
#ifndef PGLSN_DDL_RETENTION_DDL_H
#define PGLSN_DDL_RETENTION_DDL_H

#include "table/description.h"

/* One table as it was recorded and as it is. Either may be NULL. */
extern void retention_ddl_update(const Description *old, const Description *current);

#endif
