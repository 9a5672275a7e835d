/*
 * Tries the HTTP port and the remote server before initdb runs, so that the commonest mistakes, a
 * wrong password or a port that is taken, end the command at once. The relay would only retry for
 * ever on a server that it cannot reach.
 */
#include <ctype.h>
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "libpq-fe.h"

#include "command/preflight.h"
#include "command/say.h"

/* Returns an errno. An address or a port that is malformed is left for the server to name. */
static int
try_binding(const char *address, const char *port)
{
	const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV | AI_PASSIVE,
								   .ai_socktype = SOCK_STREAM};
	const int on = 1;
	struct addrinfo *found;
	int listener, error = 0;

	if (getaddrinfo(address, port, &hints, &found) != 0)
		return 0;
	if ((listener = socket(found->ai_family, SOCK_STREAM, 0)) < 0 ||
		setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
		bind(listener, found->ai_addr, found->ai_addrlen) != 0)
		error = errno;
	if (listener >= 0)
		close(listener);
	freeaddrinfo(found);
	return error;
}

void
preflight_http(Variables *variables)
{
	const char *port = variables_find(variables, "http_port")->value;
	const char *address;
	int error;

	if (!variables_find(variables, "http_address"))
		variables_set_default(variables, "http_address", try_binding("::", "0") ? "0.0.0.0" : "::");
	address = variables_find(variables, "http_address")->value;
	if (strcmp(address, "*") == 0 || strcasecmp(address, "localhost") == 0)
		address = address[0] == '*' ? "0.0.0.0" : "127.0.0.1";
	if (address[strspn(address, "0123456789abcdefABCDEF.:")] || !strpbrk(address, ".:"))
		die("PGLSN_HTTP_ADDRESS is \"%s\", which is not an IP address", address);
	if ((error = try_binding(address, port)))
		die("cannot listen on %s port %s: %s. Change PGLSN_HTTP_ADDRESS or PGLSN_HTTP_PORT.",
			address, port, strerror(error));
}

static PGconn *
log_in(const Assignment *remote)
{
	const char *password = getenv("PGPASSWORD");
	PQconninfoOption *options = PQconninfoParse(remote->value, NULL);
	PGconn *connection;

	/* libpq's own message could quote a password. */
	if (!options)
		die("%s is not a connection string, or has an unknown keyword", remote->variable);
	PQconninfoFree(options);

	/* With no application_name, which a pooler would leave on a session that others share. */
	connection =
		PQconnectdbParams((const char *const[]){"connect_timeout", "dbname", "replication", NULL},
						  (const char *const[]){"10", remote->value, "database", NULL}, true);
	if (PQstatus(connection) != CONNECTION_OK &&
		strstr(PQerrorMessage(connection), "unsupported startup parameter"))
		die("%s leads to a pooler that cannot pass on replication: %sName the host and port of the "
			"server itself.",
			remote->variable, PQerrorMessage(connection));
	if (PQstatus(connection) != CONNECTION_OK)
		die("cannot connect with %s: %s%s", remote->variable, PQerrorMessage(connection),
			password && password[0] && isspace((unsigned char) password[strlen(password) - 1])
				? "(PGLSN_DB_PASS ends in a space or a line end)"
				: "");
	return connection;
}

/* The value as it was given. For a list of hosts that is the whole list, whichever has answered. */
static const char *
option_of(PGconn *connection, const char *keyword)
{
	for (const PQconninfoOption *each = PQconninfo(connection); each && each->keyword; each++)
		if (strcmp(each->keyword, keyword) == 0 && each->val)
			return each->val;
	return "";
}

SlotKind
preflight_remote(Variables *variables)
{
	const char *name = variables_find(variables, "slot")->value;
	PGconn *connection = log_in(variables_find(variables, "remote"));
	const char *slot = PQescapeLiteral(connection, name, strlen(name));
	PGresult *result = PQexec(connection, text("SELECT plugin FROM pg_catalog.pg_replication_slots "
											   "WHERE slot_name OPERATOR(pg_catalog.=) %s",
											   slot ? slot : "NULL"));
	SlotKind kind;

	if (PQresultStatus(result) != PGRES_TUPLES_OK)
		die("cannot look for the slot: %s", PQerrorMessage(connection));
	if (PQntuples(result) == 0 && !variables->state_dir)
		die("slot \"%s\" of PGLSN_SLOT does not exist. If it did, its events are lost. To have a "
			"new one made, set PGLSN_STATE_DIR; or run SELECT "
			"pg_create_logical_replication_slot(%s, 'wal2json');",
			name, slot ? slot : "...");
	kind = PQntuples(result) == 0							   ? SLOT_MISSING
		   : strcmp(PQgetvalue(result, 0, 0), "wal2json") == 0 ? SLOT_OF_WAL2JSON
															   : SLOT_OF_ANOTHER_PLUGIN;
	if (!variables->state_dir)
		variables_set_default(variables, "transactional_id",
							  text(COMMAND ".%s.%s.%s.%s", option_of(connection, "host"),
								   option_of(connection, "port"), PQdb(connection), name));
	PQclear(result);
	PQfinish(connection);
	return kind;
}
