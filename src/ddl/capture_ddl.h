/*
 * What DDL on a table means for its capture: that follows renames, takes in new partitions, and
 * keeps what it needs from being dropped. These raise an error if the change must be refused.
 */
#ifndef PGLSN_DDL_CAPTURE_DDL_H
#define PGLSN_DDL_CAPTURE_DDL_H

#include "nodes/nodes.h"

#include "table/description.h"
#include "ddl/tracking_cause.h"

/* Completes `current` and stores its capture. `old` is the table as last recorded, or NULL. */
extern void capture_ddl_update(const Description *old, Description *current, TrackingCause cause);
extern void capture_ddl_drop(const Description *old);

/*
 * For what only the statement shows. Returns the captured tables that it has changed through a
 * type, and has locked those. `changed` is the tables that it is known to concern.
 */
extern List *capture_ddl_statement(const Node *statement, const List *changed);

/* Before the index that is the table's replica identity is dropped. */
extern void capture_ddl_refuse_index_drop(Oid table);

#endif
