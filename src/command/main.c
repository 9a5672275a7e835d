/*
 * pglsn-kafka: the relay for those with no server to put it in. It runs a small private PostgreSQL,
 * whose extension reads the remote server. All of the relaying happens there, so the command has no
 * logic of its own that could lose an event; it only sets that server up, and ends with it.
 *
 * A start with PGLSN_SLOT=s and PGLSN_STATE_DIR=/state goes:
 *
 *   variables.c    takes the PGLSN_ variables out of the environment, as settings
 *   preflight.c    logs in to the remote server, and finds slot s
 *   folder.c       locks /state
 *   server.c       runs initdb there if this is the first start, and then postgres
 *   relay.c        applies the settings, creates the extension, and waits until the relay streams
 *   server_log.c   passes on the server's log from then on, until SIGTERM stops both
 *
 * Until the relay first streams, a mistake ends the command with one line and exit code 1. After
 * that it stays up through any problem, as the relay in a server does.
 */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command/folder.h"
#include "command/preflight.h"
#include "command/relay.h"
#include "command/say.h"
#include "command/server.h"
#include "common/version.h"

#define USAGE_ERROR 2

static const char *const help =
	"Relays the rows that are inserted into a PostgreSQL outbox to Apache Kafka.\n"
	"\n"
	"usage: " COMMAND " [--debug]      relay until SIGTERM, logging to the standard error\n"
	"       " COMMAND " psql [ARG]...  open a session on the private server of a running one\n"
	"       " COMMAND " --help | --version\n"
	"\n"
	"These must be set, as for pg_listener:\n"
	"  PGLSN_DB_HOST       the server or its socket's folder; empty for localhost\n"
	"  PGLSN_DB_PORT       empty for 5432\n"
	"  PGLSN_DB_USER       a role with REPLICATION; empty for this process's user\n"
	"  PGLSN_DB_PASS       its password, or empty\n"
	"  PGLSN_DB_NAME       the database; empty for the role's name\n"
	"  PGLSN_SLOT          the replication slot, which must exist unless PGLSN_STATE_DIR is set\n"
	"  PGLSN_KAFKA_HOSTS   host:port,host:port\n"
	"  PGLSN_TABLE_NAMES   schema.table,schema.*; *.* for all with columns topic and payload.\n"
	"                      Not needed on pg_listener's slot, or with routes in PGLSN_STATE_DIR\n"
	"\n"
	"These may be:\n"
	"  PGLSN_LSN           skips the transactions that commit before this position\n"
	"  PGLSN_STATE_DIR     a folder that lasts, for dead letters, routes and the position;\n"
	"                      without it the relay stops at a row that Kafka cannot take\n"
	"  PGLSN_HTTP_ADDRESS  for /metrics and /healthz; by default every address\n"
	"  PGLSN_HTTP_PORT     by default 9938; 0 is off\n"
	"  PGLSN_<NAME>        any other setting pglsn_kafka.<name>, such as PGLSN_DELIVERY\n"
	"  PGSSLMODE, PGSSLROOTCERT and libpq's other variables, for TLS\n";

static const char *
variable(const char *name)
{
	const char *value = getenv(name);

	return value && value[0] ? value : NULL;
}

static void
run_psql(char **arguments)
{
	const char *folder = folder_find_running(variable("PGLSN_STATE_DIR"), variable("PGLSN_SLOT"));
	const char *psql = server_program("psql");

	server_forget_client_variables();
	setenv("PGHOST", folder_socket_host(folder), true);
	setenv("PGPORT", SERVER_PORT, true);
	setenv("PGUSER", SERVER_USER, true);
	setenv("PGDATABASE", SERVER_DATABASE, true);
	arguments[0] = text("%s", psql);
	execv(psql, arguments);
	die("cannot run %s: %s", psql, strerror(errno));
}

/* Go's flags, and so pg_listener's, take one dash or two. */
static void
read_flag(const char *argument)
{
	const char *flag = argument[0] != '-' ? "" : argument + 1 + (argument[1] == '-');

	if (strcmp(flag, "debug") == 0 || strcmp(flag, "debug=true") == 0)
		server_log.detail = LOG_EVERYTHING;
	else if (strcmp(flag, "h") == 0 || strcmp(flag, "help") == 0)
		exit(fputs(help, stdout) < 0);
	else if (strcmp(flag, "V") == 0 || strcmp(flag, "version") == 0)
		exit(printf(COMMAND " " EXTENSION_VERSION " (PostgreSQL %d)\n", PG_MAJOR) < 0);
	else if (strcmp(flag, "debug=false") != 0)
	{
		say("unknown argument \"%s\"; see " COMMAND " --help", argument);
		exit(USAGE_ERROR);
	}
}

/*
 * The handler of SIGTERM and SIGINT until the private server starts. As process 1 of a container,
 * the command would ignore a signal that has no handler.
 */
static void
leave_at_once(int signal)
{
	_exit(0);
}

/*
 * If the slot uses wal2json though PGLSN_DECODER is not set, pg_listener made it, and its consumers
 * expect pg_listener's records. A file in the folder remembers that, in case the slot is lost and
 * made anew.
 *
 * For pg_listener no list meant every table, and it had no routes that could have been lost. So no
 * table is in doubt, unless there is a state folder: an earlier one may have had routes.
 */
static void
keep_to_pg_listener(Variables *variables, const char *folder, bool has_wal2json_slot)
{
	const char *flag = text("%s/pg_listener", folder);

	if (variables_find(variables, "decoder"))
		return;
	if (has_wal2json_slot)
		folder_touch(flag);
	else if (access(flag, F_OK) != 0)
		return;
	variables_set_default(variables, "decoder", "wal2json");
	variables_set_default(variables, "pg_listener_records", "on");
	variables_set_default(variables, "tables", "*.*");
	if (!variables->state_dir)
		variables_set_default(variables, "unrelayed_tables", "*.*");
}

static bool
is_paused(const Variables *variables)
{
	const Assignment *enabled = variables_find(variables, "enabled");

	return enabled &&
		   (strchr("fFnN0", enabled->value[0]) || strncasecmp(enabled->value, "of", 2) == 0);
}

int
main(int count, char **arguments)
{
	Variables variables;
	const char *folder;
	SlotKind slot;

	if (count > 1 && strcmp(arguments[1], "psql") == 0)
		run_psql(arguments + 1);
	for (int i = 1; i < count; i++)
		read_flag(arguments[i]);
	signal(SIGTERM, leave_at_once);
	signal(SIGINT, leave_at_once);
	signal(SIGPIPE, SIG_IGN);
	variables_take(&variables);
	folder_become_its_user(variables.state_dir);
	slot = is_paused(&variables) ? SLOT_UNSEEN : preflight_remote(&variables);
	folder = folder_take(variables.state_dir, variables_find(&variables, "slot")->value);
	preflight_http(&variables);
	keep_to_pg_listener(&variables, folder, slot == SLOT_OF_WAL2JSON);
	if (!variables.state_dir && slot != SLOT_UNSEEN && !variables_find(&variables, "tables"))
		variables_demand_list("");
	server_start(folder, variables.state_dir != NULL);
	server_forget_client_variables();
	relay_start(&variables, folder, slot);
	for (;;)
	{
		server_wait(-1);
		server_log_read(&server_log);
	}
}
