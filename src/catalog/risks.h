/*
 * What about a relayed table's columns would give records that its author cannot have meant. DDL,
 * add_route(), the relay's start and check() all tell of the same risks.
 */
#ifndef PGLSN_CATALOG_RISKS_H
#define PGLSN_CATALOG_RISKS_H

#include "server/problem.h"
#include "table/description.h"

/* Appends a problem, as one about this table. If problem_is_fatal(), no row can be sent. */
extern List *risks_add(List *risks, const Description *table, Problem *problem);

/*
 * Each of these returns a list of Problem. `is_remote` says that the table is a remote server's,
 * whose route is made by add_remote_route().
 */

/* For a table whose rows take this route. Needs a transaction. */
extern List *risks_of_table(const Description *table, Route *route, bool is_remote);

/* Those that only the change itself shows. */
extern List *risks_of_change(const Description *old, Route *old_route, const Description *current,
							 Route *route, bool is_remote);

/* What the records had by the old route, and lack by the new one. */
extern List *risks_of_new_route(const Route *old_route, const Description *table,
								const Route *route);

/* Whether the list has the same problem about the same table and column. */
extern bool risks_have(const List *risks, const Problem *risk);

/* Raises the risk if it is fatal, and otherwise warns of it. */
extern void risks_report(const Problem *risk);

#endif
