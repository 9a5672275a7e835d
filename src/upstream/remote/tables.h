/*
 * The operations open_history and base_type of a remote upstream.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_TABLES_H
#define PGLSN_UPSTREAM_REMOTE_TABLES_H

#include "upstream/upstream.h"

extern TableHistory *remote_tables_open_history(Upstream *upstream, XLogRecPtr position);
extern Oid remote_tables_base_type(Upstream *upstream, Oid type);

#endif
