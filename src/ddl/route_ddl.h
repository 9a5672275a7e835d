/*
 * What DDL on a table means for its route: it follows renames, passes to a table or column that
 * takes an old name, and keeps the columns that it needs from being dropped.
 */
#ifndef PGLSN_DDL_ROUTE_DDL_H
#define PGLSN_DDL_ROUTE_DDL_H

#include "table/description.h"

/*
 * Sets and stores current->route, and sets its former names. `old` is the table as last recorded,
 * or NULL. Raises an error if the change must be refused.
 */
extern void route_ddl_update(const Description *old, Description *current, const List *patterns);

/* Whether a table that takes another's name would get its route, which may be NULL. */
extern bool route_ddl_would_inherit(const Description *heir, Route *route);

/* Keeps the route of a table that was dropped for the next to have its name. */
extern void route_ddl_drop(const Description *old);

#endif
