/*
 * Passes on what the private server logs of the relay, and of its own trouble. The rest is noise to
 * someone who did not ask for a database server.
 */
#ifndef PGLSN_COMMAND_SERVER_LOG_H
#define PGLSN_COMMAND_SERVER_LOG_H

#include <stdbool.h>
#include <stddef.h>

#define SERVER_LOG_PREFIX "%b|%m "

typedef enum LogDetail
{
	LOG_NOTHING, /* but remember the last error */
	LOG_WARNINGS,
	LOG_NOTES,
	LOG_EVERYTHING
} LogDetail;

typedef struct ServerLog
{
	int pipe;
	LogDetail detail;
	bool is_showing; /* the message that further lines belong to */
	char last_error[1024];
	size_t length;
	char unread[16384];
} ServerLog;

/* Takes what has come, without waiting. */
extern void server_log_read(ServerLog *log);

/* Its two steps, for as much as there is room for. The first returns whether anything came. */
extern bool server_log_receive(ServerLog *log);
extern void server_log_show(ServerLog *log);

#endif
