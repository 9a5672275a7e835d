/*
 * How a table that the catalog shows differs from what the relay remembers of it.
 */
#ifndef PGLSN_TABLE_DIFFERENCE_H
#define PGLSN_TABLE_DIFFERENCE_H

#include "server/problem.h"
#include "table/description.h"

/* Flags. Each but the last can cost rows, depending on how the plugin chooses them. */
typedef enum Difference
{
	DIFFERENCE_CAPTURE = 1 << 0,
	DIFFERENCE_VIEW = 1 << 1,	/* in its definition */
	DIFFERENCE_PARENT = 1 << 2, /* it has become a partition, or one of another table */
	DIFFERENCE_NAME = 1 << 3,
	DIFFERENCE_COLUMN = 1 << 4, /* one that the route reads was renamed or dropped */
	DIFFERENCE_LOGGED = 1 << 5, /* it was unlogged, and is no longer */
	DIFFERENCE_ANY = 1 << 6		/* set with each of the others, and for any other change */
} Difference;

/* `remembered` is NULL for a table that is new. `route` is the one that it had, or NULL. */
extern int difference_find(const Description *remembered, const Description *current, Route *route);

/* Why the first of these differences may have cost rows; NULL if none can have. */
extern Problem *difference_explain(int differences, const Description *current);

#endif
