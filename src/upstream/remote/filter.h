/*
 * What a remote server's plugin is asked for. pgoutput has its publication. wal2json gives a row
 * under the name that its own table has then, so it is asked for whole schemas, less some busy
 * tables.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_FILTER_H
#define PGLSN_UPSTREAM_REMOTE_FILTER_H

#include "upstream/remote/catalog.h"
#include "server/row.h"

/* From the link's rules and state. */
extern void remote_filter_add_interest(TableFilter *interest);

/*
 * The next RemoteState.left_out, once the state has the present tables. Only a relay without a
 * stream may choose anew; otherwise names can only leave it.
 */
extern char *remote_filter_left_out(bool anew);

/* Whether wal2json gave this table's rows under the state as it is, whose names these are. */
extern bool remote_filter_took(const RemoteTable *table, const List *names);

#endif
