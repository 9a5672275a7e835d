/*
 * A table or view and its route at one moment, and their JSON form in pglsn_kafka.sources and the
 * WAL:
 *
 *   {"format": 1, "schema": "s", "name": "t", "parent": OID or 0, "unlogged": false,
 *    "columns": [{"name": "c", "type": OID}, ...], "route": null or a row of pglsn_kafka.routes,
 *    "former_names": [{"name": "c", "reference": 0, "transaction": ID}, ...], "stand_in": "c",
 *    "listed_as": "s.t", "view": true,
 *    "query": {"table": OID, "text": "SELECT ...", "definition": "15:123", "passed_topic": "c",
 *              "passed_payload": "c", "table_name": "s.t",
 *              "inputs": [{"name": "c", "number": 1, "type": OID, "not_null": true}]}}
 *
 * A captured table also has "capture", as in table/capture.h, and "filter", which is like
 * "query". It and its partitions have "identity": "full" or the names of their replica identity's
 * columns.
 *
 * The last five are left out where they do not apply: "view" marks a materialized view, and "query"
 * an ordinary one. A virtual generated column has type 0.
 */
#ifndef PGLSN_TABLE_DESCRIPTION_H
#define PGLSN_TABLE_DESCRIPTION_H

#include "table/capture.h"
#include "server/row.h"

typedef enum ColumnRole
{
	ROLE_PAYLOAD,
	ROLE_KEY,
	ROLE_HEADERS,
	ROLE_PARTITION,
	ROLE_TIMESTAMP,
	ROLE_COUNT
} ColumnRole;

/* Their names in pglsn_kafka.routes. */
extern const char *const route_role_fields[ROLE_COUNT];

typedef struct HeaderColumn
{
	char *header;
	char *column;
} HeaderColumn;

#define ROUTE_FORMAT_AVRO "avro"
#define ROUTE_FORMAT_AVRO_IGNORE_UNKNOWN "avro_ignore_unknown"
#define ROUTE_FORMAT_JSON_SCHEMA "json_schema"

typedef struct Route
{
	List *topic;			   /* of TemplatePart */
	char *columns[ROLE_COUNT]; /* NULL where unused */
	List *header_columns;	   /* of HeaderColumn */
	char *format;			   /* one of the two above, or NULL for raw */
	char *subject;			   /* NULL for <topic>-value */
	bool automatic;
	bool of_view; /* a view that takes a table's name does not get its route, nor the reverse */

	/*
	 * After a migration that leaves it open which of two columns the application writes, the other
	 * one. It is the payload where the route's own is NULL. Not a part of pglsn_kafka.routes.
	 */
	char *stand_in;

	/* These are for a remote table's rows, and are not stored. */
	bool has_hex_payload; /* where it is bytea */
	const char *fault;	  /* why they are dead letters */
} Route;

/*
 * A name by which the route has known one of its columns. It belongs to the place in the route, not
 * to the column, since two places can use one column for a while, as when two columns trade names.
 */
typedef struct FormerName
{
	char *name;
	int reference;		/* a position in route_references(), which may have fewer by now */
	uint64 transaction; /* the one that took the name away */
} FormerName;

/* A column of its table that a view reads. */
typedef struct ViewInput
{
	char *name;
	int number; /* in the table */
	Oid type;	/* the built-in one that the view's text gives it */
	bool not_null;
} ViewInput;

typedef struct ViewQuery
{
	Oid table;
	char *table_name; /* qualified and quoted, as it was when the view was defined or routed */
	char *text;		  /* see catalog/view_query.h */

	/* The server's major version, and a hash that only a new definition of the view changes. */
	char *definition;

	List *inputs; /* of ViewInput */

	/* If it has no condition, the inputs that are its columns topic and payload as they stand. */
	char *passed_topic;
	char *passed_payload;

	/* The rest is not recorded. */
	bool is_ordered;
	bool takes_children; /* by inheritance */
	List *enums;		 /* see ViewCheck for this and the next */
	Oid restricted;
	const char *xml;	 /* see view_expression_find_xml() */
	const char *problem; /* why it cannot be relayed, as a clause that follows "because" */
	const char *hint;
	bool lacks_rights; /* that is its only problem */
} ViewQuery;

typedef struct Description
{
	TableName table;
	Oid parent; /* if it is a partition */
	bool unlogged;
	bool is_matview; /* a materialized one that is being filled; see ddl/hooks.c */
	int column_count;
	RowColumn *columns; /* by number, so a dropped one has a NULL name; domains are taken off */
	Route *route;
	List *former_names; /* of FormerName */
	ViewQuery *query;	/* if it is an ordinary view */

	/* Its name, qualified and quoted, when an automatic route took over from the list; or NULL. */
	char *listed_as;

	/* Not recorded: the listed or routed name that a remote table is remembered under, or NULL. */
	const TableName *relayed_as;

	Capture *capture;
	ViewQuery *filter; /* the capture's, as a query with no select list */
	bool is_captured;  /* by its own capture, or by one above it; only then is the rest set */
	bool has_full_identity;
	List *identity; /* otherwise the names of its columns, if it has one */
} Description;

/* A row of pglsn_kafka.sources. */
typedef struct SourceChange
{
	Oid table;
	int64 version;
	const char *description; /* NULL if the table is gone */
} SourceChange;

/*
 * One that a relay loads at its start. A repair was recorded late, and the stream has yet to come
 * to it: it has held since some unknown moment after the table's version `after`, or 0 if it had
 * none.
 */
typedef struct StoredChange
{
	SourceChange change;
	bool is_repair;
	int64 after;
} StoredChange;

/* These raise an error over a route that is malformed in itself. The second takes valid JSON. */
extern Description *description_parse(Oid table, const char *json);
extern Route *route_parse(const char *json);

extern char *description_print(const Description *description);
extern char *route_print(const Route *route);

/*
 * Gives a table what only its record knows: former names, a stand-in and a filter. The record may
 * be NULL.
 */
extern void description_take_past(Description *table, const Description *recorded);

/* The part of that which is for a view. */
extern void description_take_table_name(Description *view, const Description *recorded);

/* The table's name, qualified and quoted. */
extern char *description_name(const Description *table);

/* If not, pg_upgrade has given the view another definition, and perhaps another text. */
extern bool description_is_from_same_major(const ViewQuery *a, const ViewQuery *b);

/* "table" or "view". */
extern const char *description_noun(const Description *table);

/* The column of that name, or NULL, as for no name. */
extern const RowColumn *description_column(const Description *table, const char *name);

/* The first in a lineage of Description that has a capture, or NULL. */
extern const Description *description_find_captured(const List *lineage);

/* The position of a column, or -1. */
extern int columns_find(const RowColumn *columns, int count, const char *name);

/* A pointer (char **) to each place where the route names a column. */
extern List *route_references(Route *route);

/* The first of those that is not among these, or NULL. */
extern const char *route_missing_column(Route *route, const RowColumn *columns, int count);

#endif
