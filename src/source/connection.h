/*
 * A connection to the database whose slot is read: this same one, or that of pglsn_kafka.remote.
 *
 * Nothing here blocks in libpq: each wait is on the process latch and calls the connection's
 * `idle` function about ten times a second, which may raise an error or exit. Failures are raised
 * as errors that say how to mend them. Connections still open at exit are closed then.
 */
#ifndef PGLSN_SOURCE_CONNECTION_H
#define PGLSN_SOURCE_CONNECTION_H

#include "libpq-fe.h"

#include "server/compat.h"

#define CONNECTION_APPLICATION_NAME "pglsn_kafka"

/* A remote server that owes an answer and says nothing for this long is given up. */
#define CONNECTION_SILENCE_SECONDS 15

typedef struct Connection Connection;
typedef void (*ConnectionIdle)(void);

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

/* For a wait that may be long: there is no limit to it but what `idle` sets. NULL ends that. */
extern void connection_be_patient(Connection *connection, ConnectionIdle idle);
extern void connection_close(Connection *connection);
extern void connection_close_all(void);

/*
 * connection_query(connection, "SELECT ...", "argument", ...) is like sql(), and can also start a
 * stream. A replication connection takes no arguments.
 */
#define connection_query(connection, ...)                                                          \
	(connection_send(connection, __VA_ARGS__), connection_rows(connection))

/*
 * Runs a query that the server may refuse, which aborts an open transaction. After true, its rows
 * can be taken. A lost connection, a shutdown or a lack of resources is still raised.
 */
extern bool connection_try(Connection *connection, const char *query);

/* Has `listener` called with each of the server's notices, from inside libpq. */
extern void connection_listen(Connection *connection, PQnoticeReceiver listener, void *argument);

/* The steps of connection_query(). Send nothing more until connection_is_answered() is true, or the
 * rows are taken. */
#define connection_send(connection, ...)                                                           \
	connection_send_array(connection, (const char *const[]){__VA_ARGS__},                          \
						  lengthof(((const char *const[]){__VA_ARGS__})) - 1)
extern void connection_send_array(Connection *connection, const char *const *query_and_arguments,
								  int argument_count);
extern bool connection_is_answered(Connection *connection);
extern List *connection_rows(Connection *connection);

/* In place of the rows, libpq's own result, which lasts until the next query. */
extern const PGresult *connection_result(Connection *connection);

/* One row at a time, each as a result, and then NULL. Only after BEGIN on a patient connection. */
extern const PGresult *connection_next_row(Connection *connection);

/* Raises the error in `result`, which it frees, or else the connection's own. */
extern NORETURN void connection_fail(Connection *connection, PGresult *result);

/* Raises an error if the walsender has said that it passes over changes. */
extern void connection_heed_warnings(const Connection *connection);

extern PGconn *connection_libpq(Connection *connection);

/* Of the process at the other end, and the start of its server, which tells that from any other. */
extern int connection_pid(const Connection *connection);
extern int64 connection_server_start(const Connection *connection);

/* Whether a pooler, or a proxy that handles logins, stands between the two ends. */
extern bool connection_is_indirect(const Connection *connection);

/* That of the stream and of each PGresult. Queries, rows and errors are converted. May be NULL. */
extern const struct RemoteEncoding *connection_encoding(const Connection *connection);

/*
 * Whether synchronous_standby_names would take a connection made with this conninfo for a standby.
 * Does not connect.
 */
extern bool connection_would_be_synchronous(const char *conninfo);

#endif
