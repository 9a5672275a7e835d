/*
 * The tables and views as they were at the relay's place in the WAL, and which of them a row is of.
 * An upstream feeds it with recorded changes, or with sightings (route/sighted_tables.c).
 */
#ifndef PGLSN_ROUTE_TABLE_HISTORY_H
#define PGLSN_ROUTE_TABLE_HISTORY_H

#include "route/sighted_tables.h"

typedef struct TableHistory TableHistory;

/*
 * It lives in the current memory context, and keeps both pointers. `feed` is NULL without
 * sightings.
 */
extern TableHistory *table_history_create(const TableRules *rules, const SightingFeed *feed);
extern const TableRules *table_history_rules(const TableHistory *history);

/*
 * A listed table that is renamed gets a route from that commit on, and its owner may then put the
 * new name in pglsn_kafka.tables. The backlog may still have rows under the old name, and those
 * remain events. So tell a new history of these tables, as sources_load_once_listed() gives them.
 * It keeps the list.
 */
extern void table_history_expect_renames(TableHistory *history, const List *tables);

/*
 * Tells a new history, before any change, of the routes that reset_slot() applied to the backlog.
 * It copies these StoredChange, as sources_load_overlays() gives them.
 */
extern void table_history_take_overlays(TableHistory *history, const List *overlays);

/*
 * False if there is nothing to keep for the next start: it knew this version or a later one, or the
 * change is a materialized view's, which ends within its transaction.
 */
extern bool table_history_learn(TableHistory *history, const SourceChange *change);
extern void table_history_learn_all(TableHistory *history, const List *changes); /* StoredChange */

/*
 * Replaces all sightings with copies of these, which have the latest first. `names_partitions` is
 * whether a partition's rows come under its own name, and not under that of the table above.
 */
extern void table_history_take_sightings(TableHistory *history, const List *sightings,
										 bool names_partitions);

/* How often that was called. */
extern uint64 table_history_count_reviews(const TableHistory *history);

/* For each transaction that the stream brings. */
extern void table_history_begin(TableHistory *history, HistoryPosition position);

/*
 * Places a row of the present transaction, in the current memory context. Raises an error if the
 * row is an event and no route fits its columns.
 */
extern Placement table_history_place(TableHistory *history, const RowShape *shape);

/* Whether it holds for the present transaction too. If not, none of its pointers is valid. */
extern bool table_history_holds(const TableHistory *history, Placement *placement);

/*
 * These give lists of Description, valid until the next change. A lineage is a table and each above
 * it.
 */
extern List *table_history_sources(const TableHistory *history);
extern List *table_history_views(const TableHistory *history); /* without a look at each table */
extern List *table_history_repairs(const TableHistory *history);
extern List *table_history_lineage(const TableHistory *history, Oid oid);

/* Whether the rows under this name are a materialized view's, which only a wildcard matches. */
extern bool table_history_is_skipped_matview(const TableHistory *history, const TableName *name);

#endif
