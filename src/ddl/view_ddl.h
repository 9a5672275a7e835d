/*
 * What DDL means for a view that is or could be relayed. Such a view is recorded like a table, and
 * only while it could be relayed as it stands.
 *
 * Locking: a view's record depends on its table's columns and on its enums' labels. Whoever may
 * change the record holds AccessShareLock on the table, and the table's own DDL changes it only
 * under AccessExclusiveLock. So that DDL needs no lock on the view.
 */
#ifndef PGLSN_DDL_VIEW_DDL_H
#define PGLSN_DDL_VIEW_DDL_H

#include "table/description.h"
#include "ddl/tracking_cause.h"

/*
 * If the relation is or was a view, takes the locks that its record depends on. Call it before
 * reading the relation or its record.
 */
extern void view_ddl_lock(Oid relation);

/*
 * Whether the view can be relayed as it stands, and so is to be recorded. Raises an error if it
 * cannot, and its route or the list demands that it be.
 */
extern bool view_ddl_admit(const Description *old, const Description *view, const List *patterns,
						   TrackingCause cause);

/*
 * Keeps new partitions out of the view's table. Only for a relayed view does it wait for the locks;
 * for any other it returns false if one is busy.
 */
extern bool view_ddl_hold_table(const Description *view, const List *patterns);

/*
 * Call it before a change to the view is recorded. Raises an error if the relay could not run the
 * view.
 */
extern void view_ddl_prepare(const Description *view, const List *patterns);

/* For a view that was dropped: warns that its table's rows are no longer sent through it. */
extern void view_ddl_drop(const Description *old, const List *patterns);

/*
 * Call it before a change to a table is recorded. Returns the OIDs of the views that the change may
 * affect, and gives a route to those that the list would no longer take.
 */
extern List *view_ddl_table(const Description *old, const Description *table, const List *patterns,
							TrackingCause cause);

/* The OIDs of the recorded views that have an enum of which a label has just been renamed. */
extern List *view_ddl_enum(Oid type, const List *patterns);

#endif
