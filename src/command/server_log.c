/*
 * Each line of the log begins with SERVER_LOG_PREFIX: the kind of process, a bar, and the time. A
 * message is shown or not by that kind and its severity, and its DETAIL and HINT lines share its
 * fate.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "command/server_log.h"

static bool
begins(const char *line, const char *word)
{
	return strncmp(line, word, strlen(word)) == 0;
}

/* The message after its time, from its severity on. */
static const char *
severity_of(const char *line)
{
	const char *zone = strstr(line, " UTC ");

	return zone ? zone + strlen(" UTC ") : line;
}

static bool
is_continuation(const char *message)
{
	return message[0] == '\t' || begins(message, "DETAIL:") || begins(message, "HINT:") ||
		   begins(message, "CONTEXT:");
}

/* A reload names each new value, and one may be a secret. */
static bool
is_to_show(const ServerLog *log, const char *process, const char *message)
{
	if (begins(message, "LOG:  parameter "))
		return false;
	if (log->detail == LOG_EVERYTHING)
		return true;
	if (begins(process, "client backend") || log->detail == LOG_NOTHING)
		return false;
	return !begins(message, "LOG:") ||
		   (log->detail == LOG_NOTES &&
			(begins(process, "pglsn_kafka") || begins(process, "postmaster")));
}

static void
take_line(ServerLog *log, const char *line)
{
	const char *bar = line[0] == '\t' ? NULL : strchr(line, '|');
	const char *shown = bar ? bar + 1 : line;
	const char *message = bar ? severity_of(shown) : line;

	if (!is_continuation(message))
	{
		log->is_showing = is_to_show(log, line, message);
		if (!begins(message, "LOG:") && !begins(line, "client backend"))
			snprintf(log->last_error, sizeof(log->last_error), "%.1000s", message);
	}
	if (log->is_showing)
		fprintf(stderr, "%s\n", shown);
}

bool
server_log_receive(ServerLog *log)
{
	ssize_t count =
		read(log->pipe, log->unread + log->length, sizeof(log->unread) - 1 - log->length);

	if (count > 0)
		log->length += (size_t) count;
	return count > 0;
}

void
server_log_show(ServerLog *log)
{
	char *line = log->unread, *end;

	while ((end = memchr(line, '\n', log->length - (size_t) (line - log->unread))))
	{
		*end = '\0';
		take_line(log, line);
		line = end + 1;
	}
	log->length -= (size_t) (line - log->unread);
	memmove(log->unread, line, log->length);
	if (log->length < sizeof(log->unread) - 1)
		return;
	log->unread[log->length] = '\0';
	take_line(log, log->unread);
	log->length = 0;
}

void
server_log_read(ServerLog *log)
{
	server_log_show(log);
	while (server_log_receive(log))
		server_log_show(log);
}
