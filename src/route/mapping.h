/*
 * From row to record. The relay and backfill() both map here, so they cannot differ.
 */
#ifndef PGLSN_ROUTE_MAPPING_H
#define PGLSN_ROUTE_MAPPING_H

#include "lib/stringinfo.h"

#include "table/description.h"

typedef struct Mapping Mapping;

/*
 * Prepares a route for rows of one shape. `columns` is the shape's, with domains taken off. Raises
 * an error if a column is missing.
 */
extern Mapping *mapping_create(Route *route, const RowShape *shape, const RowColumn *columns);

/* The positions (int) of the columns that it reads. */
extern const List *mapping_columns(const Mapping *mapping);

/*
 * The record points into the row and the current memory context. A row that cannot be sent gives
 * a record with a fault, and as much else as could be made.
 */
extern void mapping_apply(const Mapping *mapping, Row *row, Record *record);

/* Adds the members of `json`, which is UTF-8 or null, or else gives the record a fault. */
extern void mapping_add_headers(Record *record, StringInfo headers, Bytes json);

#endif
