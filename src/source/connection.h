/*
 * A replication connection to this same server and database.
 *
 * Nothing here blocks in libpq: each wait is on the process latch and calls the connection's
 * `idle` function about ten times a second, which may raise an error or exit. Failures are raised
 * as errors that say how to mend them. Connections still open at exit are closed then.
 */
#ifndef PGLSN_CONNECTION_H
#define PGLSN_CONNECTION_H

#include "libpq-fe.h"

#include "server/compat.h"

#define CONNECTION_APPLICATION_NAME "pglsn_kafka"

typedef struct Connection Connection;
typedef void (*ConnectionIdle)(void);

/* Logs in, pins the settings that shape values, and permits `plugin` where it may. */
extern Connection *connection_open(const char *conninfo, const char *plugin, ConnectionIdle idle);
extern void connection_set_idle(Connection *connection, ConnectionIdle idle);
extern void connection_close(Connection *connection);

/* Runs a command whose result is of no interest, or one that starts a stream. */
extern void connection_run(Connection *connection, const char *command);

/* Raises the error in `result`, which it frees, or else the connection's own. */
extern NORETURN void connection_fail(Connection *connection, PGresult *result);

extern PGconn *connection_libpq(Connection *connection);

/*
 * Whether synchronous_standby_names would take a connection made with this conninfo for a standby.
 * Does not connect.
 */
extern bool connection_would_be_synchronous(const char *conninfo);

#endif
