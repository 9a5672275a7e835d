/*
 * Turns a row into records, by what was true of its table when the row was written.
 *
 * A row leaves through its outlets, in this order:
 *
 *   the table   an insert becomes one record, by the table's route (route/mapping.h)
 *   each view   an insert becomes one record or none, by the view's query (route/evaluation.h)
 *   a capture   any change becomes up to three records (route/captured.h, route/debezium.h)
 *
 * Invariant: a row takes the same event ids whenever it is read. Position files and the records'
 * headers hold those ids, and a relay that restarts passes over every id up to the last one that
 * was delivered. So an outlet takes its ids whether or not it makes records, and the outlets of a
 * row depend only on the table history, never on a setting. For example, table t has the views a
 * and b and a capture, and pglsn_kafka.tables lists only b:
 *
 *   INSERT             t takes id 0 and a id 1, with no record; b sends 2; the capture 3
 *   UPDATE             the capture takes 0 to 2, and sends 0
 *   UPDATE of the key  the capture sends a delete as 0, its tombstone as 1, a create as 2
 *
 * If a is listed too before the INSERT is read again, b's record is still number 2. Had b been
 * given number 0 the first time, a's new record would now pass for delivered, and b's would come
 * twice.
 */
#ifndef PGLSN_ROUTE_ROUTER_H
#define PGLSN_ROUTE_ROUTER_H

#include "route/debezium.h"
#include "route/table_history.h"

typedef struct Router Router;

typedef struct Outlet Outlet;

#define OUTLET_MOST_RECORDS CAPTURED_MOST_EVENTS

/* What one outlet made of one row. Record n goes under the outlet's event id n. */
typedef struct Routed
{
	int count;
	Record records[OUTLET_MOST_RECORDS];

	/* NULL unless the outlet is a capture. A snapshot under way needs even a suppressed change. */
	Captured *captured;
	CapturedChange change;
	bool has_skipped; /* see CapturedEvents */

	/* If the last event lacks long values, its record is not made, and the event is here. */
	bool lacks_values;
	CapturedEvent last_event;
} Routed;

/* What a router asks of the present catalog. */
typedef struct RouterCatalog
{
	void *context; /* for base_type */

	/* The type without its domains; InvalidOid if there is no such type. */
	Oid (*base_type)(void *context, Oid type);
	Evaluation *(*prepare_view)(const Description *view, Route *route, const RowShape *shape);
	bool (*run_view)(Evaluation *evaluation, const Row *row, Record *record);
} RouterCatalog;

/* `sources_table` is the OID of pglsn_kafka.sources, or invalid if the stream cannot bring that. */
extern Router *router_create(TableHistory *history, Oid sources_table, RouterCatalog catalog);

/* Captures need the topic prefix and the database's name. The router keeps both pointers. */
extern void router_name_captures(Router *router, const char *prefix, const char *database);

/*
 * Finds the outlets of rows of this shape, and returns how many there are. Call it for each row,
 * before any of the functions that take a shape or an outlet. Outlets last until the history
 * changes.
 */
extern int router_count_outlets(Router *router, RowShape *shape);
extern Outlet *router_outlet(const RowShape *shape, int number);

/* How many event ids the outlet takes for such a row, whatever it makes of it. May be 0. */
extern int router_count_ids(const Outlet *outlet, RowAction action);

/*
 * Puts a row through an outlet that takes ids for it. A suppressed row makes no record. The result
 * points into the row and the current memory context.
 */
extern void router_route(Router *router, Outlet *outlet, Row *row, const Provenance *provenance,
						 bool is_suppressed, Routed *routed);

/* If the row is an insert into pglsn_kafka.sources, reads it and returns true. */
extern bool router_read_source_change(const Row *row, SourceChange *change);

extern bool router_is_captured(const RowShape *shape);

/* The table whose capture sends rows of this shape, or InvalidOid. */
extern Oid router_captured_table(const RowShape *shape);

/* Whether rows of this shape are that table's, directly or in a partition. */
extern bool router_is_part_of(const RowShape *shape, Oid table);

/*
 * Whether the table or a view of it is relayed, even a view whose WHERE leaves the row out. A
 * capture does not count.
 */
extern bool router_has_relayed_outlet(const Router *router, const RowShape *shape);

/* For a snapshot's rows, in the current memory context and until the next change to any table. */
extern Captured *router_prepare_captured(const Router *router, Oid table);

/* The record of one event of a captured table, from the stream or from a snapshot. */
extern void router_format_captured(const Router *router, Captured *captured,
								   const CapturedEvent *event, const Provenance *provenance,
								   Record *record);

extern char *router_captured_topic(const Router *router, const Description *table);
extern bool router_has_captures(const Router *router);

/* Adds the tables and columns that the plugin must give for this router. */
extern void router_add_to_filter(const Router *router, TableFilter *filter);

/* Adds the inserts, with no values, into these tables (OIDs) and their partitions. */
extern void router_add_inserts(const Router *router, const List *tables, TableFilter *filter);

/*
 * For a table whose description has just changed. If it has a capture, this adds what that table
 * and the views need, and returns true. Unlike router_add_to_filter() it does not look at every
 * table, so n new captures take time in n. The table's partitions need no look: each has a change
 * of its own when it becomes captured.
 */
extern bool router_add_capture_to_filter(const Router *router, Oid table, TableFilter *filter);

/* The Description of each table that it relays, by itself or through a view, or captures. */
extern List *router_relayed_tables(const Router *router);

#endif
