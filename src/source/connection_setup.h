/*
 * Opens a Connection, and makes the settings that the relay's reading depends on.
 */
#ifndef PGLSN_SOURCE_CONNECTION_SETUP_H
#define PGLSN_SOURCE_CONNECTION_SETUP_H

#include "source/connection.h"

/* For replication: logs in, pins the settings that shape values, and permits `plugin` if it may. */
extern Connection *connection_open(const char *conninfo, const char *plugin, ConnectionIdle idle);

/*
 * Likewise. With no plugin it is an ordinary connection, for one statement at a time. Its session
 * may be a pooler's, so leave nothing there: no SET without LOCAL, PREPARE or session-level lock.
 */
extern Connection *connection_open_remote(const char *conninfo, const char *plugin,
										  ConnectionIdle idle);

/* Keeps a setting for all later queries, unless the server refuses it. Not inside a transaction. */
extern void connection_offer_setting(Connection *connection, const char *name, const char *value);

/*
 * Whether synchronous_standby_names would take a connection made with this conninfo for a standby.
 * Does not connect.
 */
extern bool connection_would_be_synchronous(const char *conninfo);

#endif
