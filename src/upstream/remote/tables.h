/*
 * Tells the router how a remote table's rows are sent. A plugin names only the table itself, as it
 * was called then, so this goes by the rules, by what the reviews remember, and by asking the
 * server about any other table.
 *
 * If that table looks like an outbox, and is gone or has changed since, nobody can tell whether it
 * was a partition of one, and its rows become dead letters.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_TABLES_H
#define PGLSN_UPSTREAM_REMOTE_TABLES_H

#include "source/reader.h"

/* For each transaction. True if an earlier answer may not hold for it. */
extern bool remote_lineage_begin(const Change *begin);

/* For RouterCatalog. */
extern List *remote_lineage_of(const RowShape *shape);
extern Oid remote_lineage_base_type(Oid type);

#endif
