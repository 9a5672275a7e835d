/*
 * Small questions to PostgreSQL's catalog. They need a transaction, and unless they say so they
 * lock no table of a user's, so the table may have been dropped by the time they answer. A row that
 * they return is a copy in the current memory context.
 */
#ifndef PGLSN_CATALOG_LOOKUP_H
#define PGLSN_CATALOG_LOOKUP_H

#include "access/attnum.h"
#include "access/htup.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_class.h"
#include "storage/lockdefs.h"

#include "server/lists.h"

/* These three return NULL if there is no such relation or column, or if it was dropped. */
extern Form_pg_class lookup_class(Oid relation);
extern Form_pg_attribute lookup_column(Oid table, int number);
extern Form_pg_attribute lookup_column_named(Oid table, const char *name);

/* InvalidOid if the relation is gone. */
extern Oid lookup_owner(Oid relation);

/* Qualified and quoted. A relation that is gone is named by its OID. */
extern char *lookup_name(Oid relation);

/*
 * The OIDs of the table and its partitions at every level, parents first, with each partition
 * locked in `mode`. Children by inheritance are left out.
 */
extern List *lookup_members(Oid table, LOCKMODE mode);

/* Whether any table in a list of OIDs has a page, and so may have rows. Takes AccessShareLock. */
extern bool lookup_have_pages(const List *tables);

/*
 * Whether a table whose writers the caller has locked out has a row of its own. One of over 32 MB
 * is taken to have, so that a migration does not wait for the answer.
 */
extern bool lookup_may_have_rows(Oid table);

/* The HeapTuples of a catalog in which `column`, which leads `index`, is this OID. */
extern List *lookup_rows(Oid catalog, Oid index, AttrNumber column, Oid value);

#endif
