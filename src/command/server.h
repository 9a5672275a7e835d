/*
 * The private server, as a child of the command. It is stopped whenever the command exits.
 */
#ifndef PGLSN_COMMAND_SERVER_H
#define PGLSN_COMMAND_SERVER_H

#include <stdbool.h>

#include "command/server_log.h"

#define SERVER_PORT "5432" /* names its socket, which is all that it listens on */
#define SERVER_USER "postgres"
#define SERVER_DATABASE "postgres"

extern ServerLog server_log;

/* The path of one of PostgreSQL's programs. */
extern const char *server_program(const char *name);

/* Makes its data directory if there is none. It relays nothing until it is told to. */
extern void server_start(const char *folder, bool is_lasting);

/*
 * Sleeps until it logs something, a signal comes or the time is up; -1 is no limit. The command
 * exits here: with 0 when it is asked to, and with 1 if the server has ended.
 */
extern void server_wait(int milliseconds);

/* Keeps the variables that are meant for the remote server from a connection to this one. */
extern void server_forget_client_variables(void);

#endif
