/*
 * The retry of a dead letter that holds a row on which a view failed; see route/evaluation.h.
 */
#ifndef PGLSN_API_HELD_ROWS_H
#define PGLSN_API_HELD_ROWS_H

#include "route/evaluation.h"

/*
 * Makes the letter's record into what the view of that name now gives for the row, or gives it a
 * fault. False if the view now leaves the row out.
 */
extern bool held_rows_evaluate(const char *view_name, Record *record);

#endif
