/*
 * A view's definition as a statement that needs nothing of the catalog but what is built in:
 *
 *   SELECT <select list> FROM (SELECT NULL::<type> AS <column>, ...) t WHERE <condition>
 *
 * The subquery stands for a row of the table. It is kept as SQL, since the server's own trees
 * change with its major version. These need a transaction, and take no lock.
 */
#ifndef PGLSN_CATALOG_VIEW_QUERY_H
#define PGLSN_CATALOG_VIEW_QUERY_H

#include "nodes/parsenodes.h"

#include "table/description.h"

/*
 * For a view whose columns are described. If it cannot be relayed, `problem` says why, and the
 * other fields may be unset.
 */
extern ViewQuery *view_query_describe(const Description *view);

/*
 * The same for a bare condition, whose Vars are the table's columns and which it rewrites in place.
 * Unless there is a problem, *printed is the condition as it has become.
 */
extern ViewQuery *view_query_of_condition(Oid table, Node *condition, char **printed);

extern Query *view_query_parse(const ViewQuery *query);

/* Works out ViewQuery.xml, which is not stored, for a query that was read from its record. */
extern const char *view_query_find_xml(const ViewQuery *query);

#endif
