/*
 * Where a connection goes, and what it means when it is refused. Private to source/.
 */
#ifndef PGLSN_SOURCE_LOGIN_H
#define PGLSN_SOURCE_LOGIN_H

#include "libpq-fe.h"

#include "server/compat.h"

typedef struct Login
{
	const char *conninfo;
	bool is_remote;
	bool for_replication;
	const char *application_name; /* for this server, unless the connection string has one */
	int client_encoding;
	void (*idle)(void);
} Login;

/* Sets *libpq as soon as there is one to finish. Returns once it is logged in, or raises. */
extern void login_run(const Login *login, PGconn **libpq);

/* Waits a tenth of a second at most, and then calls `idle`. True if the socket became ready. */
extern bool login_await(PGconn *libpq, int event, void (*idle)(void));

/* The first line of libpq's own error. */
extern char *login_error(const PGconn *libpq);

/* The value that a connection string gives to a keyword, or NULL. */
extern char *login_option(const char *conninfo, const char *keyword);

#endif
