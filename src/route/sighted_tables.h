/*
 * The part of the table history that works from sightings. Only route/table_history.c makes one.
 */
#ifndef PGLSN_ROUTE_SIGHTED_TABLES_H
#define PGLSN_ROUTE_SIGHTED_TABLES_H

#include "table/rules.h"
#include "table/sighting.h"

/* Bounds a walk up the parents, which descriptions of different moments can make a circle. */
#define LINEAGE_MAX_DEPTH 1000

typedef struct SightedTables SightedTables;

/* What the history has made of the rows of one shape. */
typedef struct Placement
{
	/* Of Description, for rules_decide(). A route with a fault makes dead letters. */
	List *lineage;

	/* For table_history_holds() */
	uint64 generation;
	XLogRecPtr checked_lsn; /* the last commit that it was found to hold for */
	XLogRecPtr until_lsn;	/* the last that it can hold for */
	const char *snapshot;	/* if set, it holds only for the transactions that this sees */
} Placement;

/* What the present catalog shows of the table that a row names. */
typedef enum Fate
{
	FATE_AS_IT_WAS, /* it is there, and has been neither renamed nor detached since the row */
	FATE_CHANGED,	/* it may have been, or another table may have taken its name */
	FATE_GONE
} Fate;

typedef struct Finding
{
	Fate fate;
	const char *snapshot; /* the one that it was read with, as pg_current_snapshot() prints it */
} Finding;

/* The transaction that is being read. */
typedef struct HistoryPosition
{
	XLogRecPtr commit_lsn;
	TransactionId xid;
} HistoryPosition;

/*
 * What a history of sightings asks of their maker. Each function gets `context` first. The first
 * two may call table_history_take_sightings().
 */
typedef struct SightingFeed
{
	void *context;

	/*
	 * For a row that no sighting explains. It reviews the catalog too, unless the table is as it
	 * was and cannot be a relayed one.
	 */
	Finding (*look_up)(void *context, const RowShape *shape, HistoryPosition position);

	/* For a row whose OID and listed name show that its table is relayed from this commit on. */
	void (*remember)(void *context, const RowShape *shape, HistoryPosition position);

	/* The last word on a placement: it may raise an error. `route` is NULL for no event. */
	void (*approve)(void *context, const RowShape *shape, HistoryPosition position,
					const Route *route);
} SightingFeed;

/* It lives in the current memory context, and keeps both pointers. */
extern SightedTables *sighted_tables_create(const TableRules *rules, const SightingFeed *feed);

/* As table_history_take_sightings(). */
extern void sighted_tables_take(SightedTables *tables, const List *sightings,
								bool names_partitions);

/* The Description of each table that the last review saw, valid until the next. */
extern const List *sighted_tables_present(const SightedTables *tables);

/* Sets the placement's lineage, and narrows the stretch for which it holds. */
extern void sighted_tables_place(SightedTables *tables, const RowShape *shape,
								 HistoryPosition position, Placement *placement);

/* Whether that stretch has this transaction. */
extern bool sighted_tables_placement_reaches(const Placement *placement, HistoryPosition position);

/* Whether the transaction had committed in a snapshot, as pg_current_snapshot() prints one. */
extern bool sighted_tables_snapshot_sees(const char *snapshot, TransactionId xid);

#endif
