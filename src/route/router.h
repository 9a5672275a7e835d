/*
 * Decides which rows are events, by what was true of their tables when they were written.
 *
 * The catalog and pglsn_kafka.routes tell only the present, and wal2json gives only a table's own
 * name. So each change to a table that may be an outbox is inserted into pglsn_kafka.sources by the
 * transaction that makes it, and reaches the router through the slot, in order with the rows.
 */
#ifndef PGLSN_ROUTE_ROUTER_H
#define PGLSN_ROUTE_ROUTER_H

#include "route/captured.h"

typedef struct Router Router;

typedef enum Routed
{
	ROUTED_NOWHERE,
	ROUTED_RECORD,
	ROUTED_SOURCE_CHANGE
} Routed;

/* What a router asks of the present catalog. */
typedef struct RouterCatalog
{
	Oid (*base_type)(Oid type); /* without its domains; InvalidOid if there is no such type */
	Evaluation *(*prepare_view)(const Description *view, Route *route, const RowShape *shape);
	bool (*run_view)(Evaluation *evaluation, const Row *row, Record *record);

	/*
	 * Only for a remote server, whose DDL is not in the stream: the Description of the table with
	 * its route, as a lineage, or NIL if it is not relayed.
	 */
	List *(*find_lineage)(const RowShape *shape);
} RouterCatalog;

extern Router *router_create(const char *table_list, Oid sources_table,
							 const RouterCatalog *catalog);

/*
 * A listed table that is renamed gets a route from that commit on, and its owner may then put the
 * new name in pglsn_kafka.tables. The backlog may still have rows under the old name, and those
 * remain events. So tell a new router of these tables, as sources_load_once_listed() gives them. It
 * keeps the list.
 */
extern void router_expect_renames(Router *router, const List *tables);

/*
 * False if there is nothing to keep for the next start: it knew this version or a later one, or the
 * change is a materialized view's, which ends within its transaction.
 */
extern bool router_learn(Router *router, const SourceChange *change);
extern void router_learn_all(Router *router, const List *changes); /* of StoredChange */

/* Whether the row is one of pglsn_kafka.sources. */
extern bool router_is_own(const Router *router, const RowShape *shape);

/* Has it ask RouterCatalog again about each table. */
extern void router_forget(Router *router);

/*
 * A row's outlets are its table, and then each recorded view of that by name. Each takes an event
 * id, so their number must be the same whenever the row is read. It therefore includes those that
 * are not relayed, since pglsn_kafka.tables may change between two readings.
 */
extern int router_count_outlets(Router *router, RowShape *shape);

/*
 * Fills in the record or the change for one of the outlets that were just counted, from the row and
 * the current memory context.
 */
extern Routed router_route(Router *router, Row *row, int number, Record *record,
						   SourceChange *change);

/*
 * These two are for the shape whose outlets were just counted. The first tells whether its rows are
 * this table's, directly or in a partition. The second tells whether any outlet is relayed, be it a
 * view whose WHERE leaves a row out.
 */
extern bool router_is_part_of(const RowShape *shape, Oid table);
extern bool router_has_relayed_outlet(const Router *router, const RowShape *shape);

/* For the shape whose outlets were just counted; NULL unless its table is captured. */
extern Captured *router_find_captured(Router *router, RowShape *shape);

/* For a snapshot's rows, in the current memory context and until the next change to any table. */
extern Captured *router_prepare_captured(const Router *router, Oid table);
extern bool router_has_captures(const Router *router);

/* Adds what a decoder must deliver for this router. */
extern void router_add_interest(const Router *router, TableFilter *interest);

/* Adds the inserts, with no values, into these tables (OIDs) and their partitions. */
extern void router_add_inserts(const Router *router, const List *tables, TableFilter *interest);

/*
 * If the table has a capture, adds only what a change to it can have added to that, and returns
 * true. This does not look at every table, so n new captures take time in n. Its partitions need
 * no look: each has a change of its own when it becomes captured.
 */
extern bool router_add_captured_interest(const Router *router, Oid table, TableFilter *interest);

/* The Description of each table that it relays, by itself or through a view, or captures. */
extern List *router_relayed_tables(const Router *router);

#endif
