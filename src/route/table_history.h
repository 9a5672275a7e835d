/*
 * The tables and views as they were at the relay's place in the WAL; see route/router.h.
 */
#ifndef PGLSN_ROUTE_TABLE_HISTORY_H
#define PGLSN_ROUTE_TABLE_HISTORY_H

#include "table/description.h"

typedef struct TableHistory TableHistory;

extern TableHistory *table_history_create(const List *patterns);

/* See router_expect_renames(). */
extern void table_history_expect_renames(TableHistory *history, const List *tables);

/* See router_learn(). */
extern bool table_history_learn(TableHistory *history, const SourceChange *change);
extern void table_history_learn_all(TableHistory *history, const List *changes);

/* Grows with each change, after which no Description from here is valid. */
extern uint64 table_history_generation(const TableHistory *history);
extern void table_history_start_generation(TableHistory *history);

/* These give lists of Description. A lineage is a table and each above it. */
extern List *table_history_sources(const TableHistory *history);
extern List *table_history_views(const TableHistory *history); /* without a look at each table */
extern List *table_history_repairs(const TableHistory *history);
extern List *table_history_lineage(const TableHistory *history, Oid oid);
extern List *table_history_lineage_of_row(const TableHistory *history, const RowShape *shape);

/* Whether the rows under this name are a materialized view's, which only a wildcard matches. */
extern bool table_history_is_skipped_matview(const TableHistory *history, const TableName *name);

#endif
