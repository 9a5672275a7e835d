/*
 * A connection to the database whose slot is read: this same one, or that of pglsn_kafka.remote.
 *
 * Nothing here blocks in libpq: each wait is on the process latch and calls the connection's
 * `idle` function about ten times a second, which may raise an error or exit. Failures are raised
 * as errors that say how to mend them. Connections still open at exit are closed then.
 */
#ifndef PGLSN_SOURCE_CONNECTION_H
#define PGLSN_SOURCE_CONNECTION_H

#include "lib/ilist.h"
#include "libpq-fe.h"

#include "common/clock.h"
#include "server/compat.h"

#define CONNECTION_APPLICATION_NAME "pglsn_kafka"

/* A remote server that owes an answer and says nothing for this long is given up. */
#define CONNECTION_SILENCE_SECONDS 15

typedef void (*ConnectionIdle)(void);

typedef struct Connection
{
	PGconn *libpq;
	bool is_remote;
	char plugin[NAMEDATALEN]; /* empty unless it is for replication */
	int pid;				  /* of the process at the other end */
	int64 server_start;		  /* which tells that server from any other */
	bool is_indirect; /* a pooler, or a proxy that handles logins, stands between the ends */

	/* Of the stream and of each PGresult, or NULL. Queries, rows and errors are converted. */
	const struct RemoteEncoding *encoding;

	/* The owner may set this, to be called with each of the server's notices, from inside libpq. */
	PQnoticeReceiver listener;
	void *listener_argument;

	/* The rest is private to connection.c and connection_setup.c. */
	dlist_node node;
	ConnectionIdle idle;
	ConnectionIdle patient_idle;
	char *prelude; /* of an ordinary connection */
	bool busy;	   /* with a command that has yet to answer */
	bool may_be_refused;
	Instant heard_at;
	PGresult *result;
	bool lacks_publication;
} Connection;

/* For connection_setup.c, which then logs in. */
extern Connection *connection_create(bool is_remote, const char *plugin, ConnectionIdle idle);
extern void connection_take_notice(void *connection, const PGresult *notice);

/* Whether it leads to this very server and database. */
extern bool connection_is_to_host(const Connection *connection);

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

/* Likewise, but returns the SQLSTATE of the refusal, or 0. */
extern int connection_refusal_of(Connection *connection, const char *query);

/*
 * The steps of connection_query(). Send nothing more until connection_is_answered() is true, or the
 * rows are taken.
 */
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

#endif
