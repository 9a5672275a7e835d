/*
 * Runs views in the relay, where no row may raise an error or take long.
 *
 * An expression needs a transaction for the catalog, and one for each row would cost more than the
 * expression. So it stays open from a view's first row until view_runner_rest().
 */
#ifndef PGLSN_RELAY_READ_VIEW_RUNNER_H
#define PGLSN_RELAY_READ_VIEW_RUNNER_H

#include "route/evaluation.h"

/* As evaluation_apply(), but a row that fails gives a record with a fault. */
extern bool view_runner_apply(Evaluation *evaluation, const Row *row, Record *record);

/* Call it before anything else that needs a transaction, and before waiting. */
extern void view_runner_rest(void);

/* Whether so much time has gone into views since view_runner_rest() that other work is due. */
extern bool view_runner_has_had_its_turn(void);

#endif
