/*
 * A table and its route at one moment, and their JSON form in pglsn_kafka.sources and the WAL:
 *
 *   {"format": 1, "schema": "s", "name": "t", "parent": OID or 0, "unlogged": false,
 *    "columns": [{"name": "c", "type": OID}, ...], "route": null or a row of pglsn_kafka.routes}
 */
#ifndef PGLSN_DESCRIPTION_H
#define PGLSN_DESCRIPTION_H

#include "event.h"
#include "settings/table_list.h"

typedef enum ColumnRole
{
	ROLE_PAYLOAD,
	ROLE_KEY,
	ROLE_HEADERS,
	ROLE_PARTITION,
	ROLE_TIMESTAMP,
	ROLE_COUNT
} ColumnRole;

typedef struct HeaderColumn
{
	char *header;
	char *column;
} HeaderColumn;

typedef struct Route
{
	List *topic;			   /* of TemplatePart */
	char *columns[ROLE_COUNT]; /* NULL where unused */
	List *header_columns;	   /* of HeaderColumn */
	bool automatic;
} Route;

typedef struct Description
{
	TableName table;
	Oid parent; /* if it is a partition */
	bool unlogged;
	int column_count;
	RowColumn *columns; /* by number, so a dropped one has a NULL name; domains are taken off */
	Route *route;
} Description;

/* These raise an error over a route that is malformed in itself. */
extern Description *description_parse(Oid table, const char *json);
extern Route *route_parse(const char *json);

extern char *description_print(const Description *description);
extern char *route_print(const Route *route);

/* The position of a column, or -1. */
extern int columns_find(const RowColumn *columns, int count, const char *name);

/* Whether there are columns named topic and payload. */
extern bool columns_are_standard(const RowColumn *columns, int count);

/* The route of a table in pglsn_kafka.tables. */
extern Route *route_standard(const RowColumn *columns, int count);

/* A pointer (char **) to each place where the route names a column. */
extern List *route_references(Route *route);

/* Raises an error unless the table has the route's columns, of types that suit their roles. */
extern void route_validate(Route *route, const Description *table);

/*
 * How rows with these columns are sent, or NULL if they are not. The lineage is the Description of
 * their table and of each above it; the nearest route wins, and any route wins over the list.
 */
extern Route *route_resolve(const List *lineage, const List *patterns, const RowColumn *columns,
							int count);

#endif
