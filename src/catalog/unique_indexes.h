/*
 * A table's unique indexes on plain columns. It takes no lock on the table.
 */
#ifndef PGLSN_CATALOG_UNIQUE_INDEXES_H
#define PGLSN_CATALOG_UNIQUE_INDEXES_H

#include "server/lists.h"

typedef struct UniqueIndex
{
	Oid oid;
	List *columns; /* their names */
	bool is_primary;
	bool is_identity;  /* by REPLICA IDENTITY USING INDEX */
	bool is_immediate; /* not deferrable */
	bool has_no_nulls;
	bool has_equal_nulls; /* by NULLS NOT DISTINCT */
	bool is_orderly; /* its order is that of ORDER BY on its columns, and of built-in operators */
} UniqueIndex;

/* A list of UniqueIndex: the primary key first, then the identity, then the others by age. */
extern List *unique_indexes_of(Oid table);

/* The table of an index, if the index is its replica identity or primary key; or InvalidOid. */
extern Oid unique_indexes_keyed_table(Oid index);

#endif
