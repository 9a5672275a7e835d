/*
 * What a remote server's plugin is asked for. pgoutput has its publication, and wal2json is asked
 * for all tables but some busy ones.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_FILTER_H
#define PGLSN_UPSTREAM_REMOTE_FILTER_H

#include "upstream/remote/link.h"

/* The operation finish_filter. */
extern void remote_filter_finish(Upstream *upstream, const Router *present, TableFilter *filter);

/*
 * The next RemoteState.left_out, once the state has the present sightings. Only a relay that has no
 * stream yet may choose `anew`; otherwise names can only leave it.
 */
extern char *remote_filter_choose_left_out(RemoteLink *link, bool anew);

/* Whether wal2json has been told to leave out this name, since the last review. */
extern bool remote_filter_leaves_out(const RemoteLink *link, const TableName *name);

#endif
