/*
 * The order in which backfill() sends rows, and whether that is likely to be the order of events.
 */
#ifndef PGLSN_BACKFILL_ORDER_H
#define PGLSN_BACKFILL_ORDER_H

#include "catalog/description.h"

/* The columns of the primary key, for ORDER BY; or NULL, as for a view. */
extern char *backfill_order_of(Oid table);

extern void backfill_order_warn(const Description *source);

#endif
