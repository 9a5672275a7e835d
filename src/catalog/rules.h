/*
 * Which route a table's rows take, and what a route asks of the table's columns.
 */
#ifndef PGLSN_RULES_H
#define PGLSN_RULES_H

#include "catalog/description.h"
#include "settings/table_list.h"

/* Whether there are columns named topic and payload. */
extern bool columns_are_standard(const RowColumn *columns, int count);

/* The route of a table in pglsn_kafka.tables. */
extern Route *route_standard(const RowColumn *columns, int count);

/* Raises an error unless the table has the route's columns, of types that suit their roles. */
extern void route_validate(Route *route, const Description *table);

/*
 * How rows with these columns are sent, or NULL if they are not. The lineage is the Description of
 * their table and of each above it; the nearest route wins, and any route wins over the list.
 */
extern Route *route_resolve(const List *lineage, const List *patterns, const RowColumn *columns,
							int count);

/* The table's name, qualified and quoted. */
extern char *description_name(const Description *table);

/* The column of that name, or NULL, as for no name. */
extern const RowColumn *description_column(const Description *table, const char *name);

#endif
