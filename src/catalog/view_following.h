/*
 * What DDL means for a view that is or could be relayed. Such a view is recorded like a table, and
 * only while it could be relayed as it stands.
 */
#ifndef PGLSN_VIEW_FOLLOWING_H
#define PGLSN_VIEW_FOLLOWING_H

#include "catalog/description.h"

/*
 * Whether the view can be recorded. Raises an error if it cannot, and is relayed or was until now.
 * `routed_by_reader` says that somebody who may read its table has just given it a route.
 */
extern bool view_following_admit(const Description *old, const Description *view,
								 const List *patterns, bool routed_by_reader);

/* Call before a change to the view is recorded. */
extern void view_following_prepare(const Description *old, const Description *view,
								   const List *patterns);

/* Warns that its table's rows are no longer sent through it. */
extern void view_following_drop(const Description *old, const List *patterns);

#endif
