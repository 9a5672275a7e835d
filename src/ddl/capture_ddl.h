/*
 * What DDL on a table means for its capture. The capture follows renames and takes in new
 * partitions, and the columns and key that it needs cannot be dropped. These functions raise an
 * error if the change must be refused.
 */
#ifndef PGLSN_DDL_CAPTURE_DDL_H
#define PGLSN_DDL_CAPTURE_DDL_H

#include "nodes/nodes.h"

#include "table/description.h"
#include "ddl/tracking_cause.h"

/* Completes `current` and stores its capture. `old` is the table as last recorded, or NULL. */
extern void capture_ddl_update(const Description *old, Description *current, TrackingCause cause);
extern void capture_ddl_drop(const Description *old, TrackingCause cause);

/*
 * Checks what only the statement shows, and no description: a deferrable key, or a renamed
 * label. `changed` is the tables that the statement is known to concern. Returns the captured
 * tables that it has changed through a type, and locks those.
 */
extern List *capture_ddl_statement(const Node *statement, const List *changed);

/* Raises the error for DROP INDEX CONCURRENTLY on a captured table's replica identity. */
extern void capture_ddl_refuse_index_drop(Oid table);

#endif
