/*
 * The operations of a local upstream that are about tables.
 */
#ifndef PGLSN_UPSTREAM_LOCAL_TABLES_H
#define PGLSN_UPSTREAM_LOCAL_TABLES_H

#include "upstream/upstream.h"

/* Raises an error if the list of tables looks so wrong that it would discard a slot's backlog. */
extern void local_tables_check_backlog(Upstream *upstream, const char *slot);

/*
 * Brings the recorded tables in line with the catalog. If rows may have been missed, it raises an
 * error instead, unless that is `accepted`.
 */
extern void local_tables_compare(bool wal2json, bool accepted);

/* Logs the listed tables that do not exist, and the risks of those that do. */
extern void local_tables_warn(void);

/* As in UpstreamMethods. */
extern TableHistory *local_tables_open_history(Upstream *upstream, XLogRecPtr position);
extern TableHistory *local_tables_open_present(Upstream *upstream);
extern void local_tables_finish_filter(Upstream *upstream, const Router *present,
									   TableFilter *filter);
extern bool local_tables_measure(Upstream *upstream, const Description *table,
								 TableMeasure *measure);
extern Oid local_tables_base_type(Upstream *upstream, Oid type);

#endif
