/*
 * Puts a table's rows through a view, with the server's own executor.
 */
#ifndef PGLSN_ROUTE_EVALUATION_H
#define PGLSN_ROUTE_EVALUATION_H

#include "route/mapping.h"

typedef struct Evaluation Evaluation;

/*
 * For rows of one shape. It lives in the current memory context, and looks at the catalog only when
 * it is used. Without a route it is a capture's filter, and gives a record nothing but a fault.
 */
extern Evaluation *evaluation_create(const Description *view, Route *route, const RowShape *shape);

/*
 * False if the view's condition leaves the row out. Otherwise it fills in the record as
 * mapping_apply() does. Needs a transaction and the fixed settings, and raises an error if an
 * expression fails, or if the row takes more memory or CPU time than its size allows.
 */
extern bool evaluation_apply(Evaluation *evaluation, const Row *row, Record *record);

/*
 * The dead letter for a row that it failed on. That has no topic. Its payload is a JSON object with
 * the text of each column that the view reads, and its header HEADER_HELD_ROW one with their
 * numbers.
 */
#define HEADER_HELD_ROW "pglsn-row"
#define HELD_ROW_FAULT "view %s failed on the row"
extern void evaluation_hold_row(const Evaluation *evaluation, const Row *row, const char *reason,
								Record *record);

/* The row in such an object, which is in the database's encoding. False if it is malformed. */
extern bool evaluation_read_held_row(char *payload, Row *row);

/* Whether the error is the row's own, and would come again. If so it has this reason. */
extern const char *evaluation_blame(const ErrorData *error);

#endif
