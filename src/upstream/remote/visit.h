/*
 * A session's visit to the remote server, with what the relay of this database would go by.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_VISIT_H
#define PGLSN_UPSTREAM_REMOTE_VISIT_H

#include "store/remote_state.h"
#include "upstream/remote/catalog.h"
#include "upstream/visit.h"

typedef struct RemoteVisit
{
	Visit visit;
	Remote *server;
	const char *slot;
	const TableRules *rules;
	RemoteState state;
	RemoteStatus status;
	const char *plugin;			  /* the slot's, or the one that it would be made with */
	const RemoteCatalog *catalog; /* from `find_table` */
} RemoteVisit;

/* Raises an error unless pglsn_kafka.remote is set. The caller closes all connections. */
extern void remote_visit_begin(RemoteVisit *visit, ConnectionIdle idle);

/* Begins, calls `visitor` with the RemoteVisit, and closes all connections. */
extern void remote_visit_run(Visitor visitor, void *argument);

/* Whether it is the cluster and database that the relay has read. */
extern bool remote_visit_is_to_known_server(const RemoteVisit *visit);

#endif
