/*
 * What DDL on a table means for its route: it follows renames, passes to a table or column that
 * takes an old name, and keeps the columns that it needs from being dropped.
 */
#ifndef PGLSN_ROUTE_FOLLOWING_H
#define PGLSN_ROUTE_FOLLOWING_H

#include "table/description.h"

/*
 * Sets and stores current->route, and sets its former names. `old` is the table as last recorded,
 * or NULL. Raises an error if the change must be refused.
 */
extern void route_following_update(const Description *old, Description *current,
								   const List *patterns);

/* Keeps the route of a table that was dropped for the next to have its name. */
extern void route_following_drop(const Description *old);

#endif
