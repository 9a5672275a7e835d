/*
 * The upstream's tables, as a process other than the relay reads them: with SQL, for the length of
 * one call. On the host that is the caller's own transaction, with the caller's rights. On a remote
 * server it is a connection as the relay's role. Either way a row comes as the stream would bring
 * it, so code that is written against this interface works for both.
 *
 * A visit never touches the slot or what the relay has stored; upstream/upstream.h is for that.
 */
#ifndef PGLSN_UPSTREAM_VISIT_H
#define PGLSN_UPSTREAM_VISIT_H

#include "table/description.h"
#include "upstream/upstream.h"

typedef struct Visit Visit;
typedef struct RowScan RowScan;

/* One query's rows, of any number, in flat memory. */
struct RowScan
{
	/* From `find_table` */
	const Description *source;
	char kind; /* as pg_class.relkind */

	/* Its first column is the OID of the row's own table or partition, or that of the view. */
	const char *query;

	/* The other columns. The visit fills it in, but for the lineage, before it first calls back. */
	RowShape shape;

	/* The next row is this table's. Returns the positions (int) of the columns that are wanted. */
	const List *(*turn_to)(RowScan *scan, Oid table);

	/*
	 * The values, and what is allocated meanwhile, last until this returns. With `lacks_values`
	 * some were too large to print, and are null.
	 */
	void (*take_row)(RowScan *scan, Bytes *values, bool lacks_values);
};

/* Call these with UPSTREAM_DO() and UPSTREAM_ASK(). */
typedef struct VisitMethods
{
	/* As sql_run(), for questions to the catalog. */
	List *(*query)(Visit *visit, const char *const *query_and_arguments, int argument_count);

	/*
	 * Sets the scan's source, or raises an error. A table of the host may be given by OID instead.
	 */
	void (*find_table)(Visit *visit, const char *name, Oid oid, RowScan *scan);

	/*
	 * The route of the source or of one of its partitions, with the name that its rows go by.
	 * Raises an error if there is none.
	 */
	Route *(*find_route)(Visit *visit, const RowScan *scan, Oid table, TableName **name);

	/* Raises whatever error the scan can be known to meet, without holding up any writer. */
	void (*prepare_scan)(Visit *visit, RowScan *scan);

	/*
	 * Makes sure that each row of the source is either seen by the next scan or takes the source's
	 * route in the stream, even if the caller's transaction has only just made that route.
	 */
	void (*await_route)(Visit *visit, const Description *source);

	/* After `prepare_scan`. Reads the latest rows, whatever the caller's isolation level. */
	void (*scan)(Visit *visit, RowScan *scan);
} VisitMethods;

/* An implementation has this as its first member. */
struct Visit
{
	const VisitMethods *methods;
	bool has_standard_strings; /* its queries are read so, whatever the caller's session has set */
	bool relays_views;
};

#define visit_query(visit, ...)                                                                    \
	UPSTREAM_ASK(visit, query, ((const char *const[]){__VA_ARGS__}),                               \
				 lengthof(((const char *const[]){__VA_ARGS__})) - 1)

typedef void (*Visitor)(Visit *visit, void *argument);

#endif
