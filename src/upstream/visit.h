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

/* A row's key that equals one which was asked for. */
typedef struct FoundKey
{
	int number;	 /* of that one, from 0 on */
	List *texts; /* the row's own */
} FoundKey;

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
	 * route in the stream, even if the caller's transaction has only just made that route. The next
	 * scan also sees every commit that the stream has brought so far.
	 */
	void (*await_route)(Visit *visit, const Description *source);

	/* After `prepare_scan`. Reads the latest rows, whatever the caller's isolation level. */
	void (*scan)(Visit *visit, RowScan *scan);

	/* The rest is for a captured table. */

	/*
	 * Raises an error unless a scan's rows can be compared with the topic: the capture is still as
	 * described, no two rows can have one record key, and the caller has not changed the table.
	 */
	void (*require_comparable)(Visit *visit, const Description *table);

	/*
	 * Sets a list of FoundKey for the latest rows whose key equals one of these, each a list of
	 * texts. False, with an empty list, if a text is not of its column's type.
	 */
	bool (*find_keys)(Visit *visit, const Description *table, const List *keys, List **found);

	/* What the ids of this server's events can begin with (EventId.history), as a list of OIDs. */
	List *(*list_histories)(Visit *visit);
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
