/*
 * Puts a table's rows through a view, with the server's own executor.
 *
 * The view itself is never queried: by the time a row is read from the WAL, the row may be deleted
 * and the view redefined or dropped. What runs is the text of the view as the table history
 * recorded it, whose expressions need only the row (catalog/view_query.h). For
 *
 *   CREATE VIEW paid AS SELECT 'orders' AS topic, to_json(total) AS payload FROM t WHERE is_paid
 *
 * the row's total and is_paid are read from their text into a slot. If is_paid holds, the two
 * columns are computed and printed, and make a Row of the view, which route/mapping.h then turns
 * into a record as it does a table's.
 *
 * Invariant: a row fails alone. If an expression raises an error, or the row takes more memory or
 * time than its size allows, the row becomes a dead letter and the stream goes on.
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
 * Makes the dead letter of a row on which evaluation_apply() failed, from which a retry can run the
 * view again. It has no topic. Its payload is a JSON object with the text of each column that the
 * view reads. Its header HEADER_HELD_ROW has those columns' numbers, which outlast a rename.
 */
#define HEADER_HELD_ROW "pglsn-row"
#define HELD_ROW_FAULT "view %s failed on the row"
extern void evaluation_hold_row(const Evaluation *evaluation, const Row *row, const char *reason,
								Record *record);

/* Reads the row back from such a payload, in the database's encoding. False if it is malformed. */
extern bool evaluation_read_held_row(char *payload, Row *row);

/*
 * If the error would come again for this row, returns the reason for its dead letter. NULL for an
 * error of the moment, such as a lack of memory or a cancel, which the caller must raise again.
 */
extern const char *evaluation_row_fault(const ErrorData *error);

#endif
