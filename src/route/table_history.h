/*
 * The tables and views as they were at the relay's place in the WAL; see route/router.h.
 */
#ifndef PGLSN_KNOWN_H
#define PGLSN_KNOWN_H

#include "table/description.h"

typedef struct Known Known;

extern Known *known_create(const List *patterns);

/* See router_expect_renames(). */
extern void known_expect_renames(Known *known, const List *tables);

/* See router_learn(). */
extern bool known_learn(Known *known, const SourceChange *change);
extern void known_learn_all(Known *known, const List *changes);

/* Grows with each change, after which no Description from here is valid. */
extern uint64 known_generation(const Known *known);
extern void known_start_generation(Known *known);

/* These give lists of Description. A lineage is a table and each above it. */
extern List *known_sources(const Known *known);
extern List *known_views(const Known *known); /* without a look at each table */
extern List *known_repairs(const Known *known);
extern List *known_lineage(const Known *known, Oid oid);
extern List *known_lineage_of_row(const Known *known, const RowShape *shape);

/* Whether the rows under this name are a materialized view's, which only a wildcard matches. */
extern bool known_is_skipped_matview(const Known *known, const TableName *name);

#endif
