/*
 * What "reset_slot() applies the present routes to the backlog" means for one earlier description.
 * Nothing here reads a catalog.
 */
#ifndef PGLSN_TABLE_OVERLAY_H
#define PGLSN_TABLE_OVERLAY_H

#include "table/description.h"

/*
 * Changes `earlier` to send its rows as `present` says. Both describe the same table or view.
 * `earlier` takes parts of `present`, which must live as long and is of no other use afterwards.
 */
extern void overlay_apply(Description *earlier, Description *present, const List *patterns);

#endif
