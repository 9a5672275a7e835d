/*
 * PGLSN_<NAME> is the setting pglsn_kafka.<name>, and the private server judges it, so a new
 * setting needs nothing here. This file knows only pg_listener's variables, which have other names
 * and syntax, and PGLSN_STATE_DIR. A variable of the command's own goes in variables_take(), and in
 * `help` in main.c.
 */
#include <ctype.h>
#include <fnmatch.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command/say.h"
#include "command/table_names.h"
#include "command/variables.h"

#define REMOTE_VARIABLES "PGLSN_DB_*"

static char *
change_case(const char *name, int (*change)(int))
{
	char *copy = text("%s", name);

	for (char *c = copy; *c; c++)
		*c = (char) change((unsigned char) *c);
	return copy;
}

const Assignment *
variables_find(const Variables *variables, const char *name)
{
	const Assignment *found = variables->settings;

	while (found && strcmp(found->name, name) != 0)
		found = found->next;
	return found;
}

const char *
variables_name_of(const Variables *variables, const char *name)
{
	const Assignment *found = variables_find(variables, name);

	if (!found && strcmp(name, "tables") == 0)
		return "PGLSN_TABLE_NAMES";
	return found ? found->variable : text(VARIABLE_PREFIX "%s", change_case(name, toupper));
}

static void
assign(Variables *variables, const char *name, const char *value, const char *variable)
{
	const Assignment *other = variables_find(variables, name);
	Assignment *setting = malloc(sizeof(Assignment));

	if (other)
		die("%s and %s say the same thing; leave one out", other->variable, variable);
	if (!setting)
		die("out of memory");
	*setting = (Assignment){name, value, variable, variables->settings};
	variables->settings = setting;
}

void
variables_set_default(Variables *variables, const char *name, const char *value)
{
	if (!variables_find(variables, name))
		assign(variables, name, value, variables_name_of(variables, name));
}

/* NULL if it is not set. */
static char *
take(const char *variable)
{
	char *value = getenv(variable) ? text("%s", getenv(variable)) : NULL;

	if (value && value[0] && value[strlen(value) - 1] == '\r')
		die("%s ends in a carriage return; save its file with Unix line ends", variable);
	unsetenv(variable);
	return value;
}

static const char *
take_required(const char *variable)
{
	const char *value = take(variable);

	if (!value)
		die("%s is not set; see " COMMAND " --help", variable);
	return value;
}

/* For a connection string. */
static char *
quoted(const char *value)
{
	char *result = text("'%*s", 2 * (int) strlen(value) + 1, "");
	char *out = result + 1;

	for (; *value; *out++ = *value++)
		if (*value == '\'' || *value == '\\')
			*out++ = '\\';
	strcpy(out, "'");
	return result;
}

static const char *
own_name(void)
{
	const struct passwd *user = getpwuid(geteuid());

	if (!user)
		die("PGLSN_DB_USER is empty, and this process's user has no name");
	return text("%s", user->pw_name);
}

static void
take_remote(Variables *variables)
{
	const char *host = take_required("PGLSN_DB_HOST");
	const char *port = take_required("PGLSN_DB_PORT");
	const char *user = take_required("PGLSN_DB_USER");
	const char *database = take_required("PGLSN_DB_NAME");

	if (port[strspn(port, "0123456789,")])
		die("PGLSN_DB_PORT is \"%s\", which is not a port's number", port);
	if (!user[0])
		user = own_name();
	assign(variables, "remote",
		   text("host=%s port=%s user=%s dbname=%s", quoted(host[0] ? host : "localhost"),
				port[0] ? port : "5432", quoted(user), quoted(database[0] ? database : user)),
		   REMOTE_VARIABLES);
}

static void
take_those_of_pg_listener(Variables *variables)
{
	bool is_whole = getenv("PGLSN_REMOTE") && !getenv("PGLSN_DB_HOST");
	const char *value;

	if (!is_whole)
		take_remote(variables);
	if ((value = is_whole ? take("PGLSN_DB_PASS") : take_required("PGLSN_DB_PASS")) && value[0])
		setenv("PGPASSWORD", value, true);
	if ((value = take("PGLSN_KAFKA_HOSTS")))
		assign(variables, "brokers", value, "PGLSN_KAFKA_HOSTS");
	if ((value = take("PGLSN_LSN")) && value[0])
		assign(variables, "start_lsn", value, "PGLSN_LSN");
	if ((value = take("PGLSN_TABLE_NAMES")) && value[strspn(value, " \t\n\r\f\v")])
	{
		const char *tables = table_names_translate(value);

		if (!tables)
			die("PGLSN_TABLE_NAMES must be like queue.events,billing.*: each name with its schema, "
				"and with a backslash before a space, dot or comma in it");
		assign(variables, "tables", tables, "PGLSN_TABLE_NAMES");
	}

	/*
	 * Any other empty variable counts as unset. An empty PGLSN_TABLES means: relay by routes alone.
	 */
	if ((value = take("PGLSN_TABLES")) && (value[0] || !variables_find(variables, "tables")))
		assign(variables, "tables", value, "PGLSN_TABLES");
	take("PGLSN_CHUNKS");
}

/* Kubernetes sets these for a Service whose name begins with pglsn. */
static bool
is_of_a_service(const char *variable, const char *value)
{
	return strncmp(value, "tcp://", strlen("tcp://")) == 0 ||
		   fnmatch("*_SERVICE_HOST", variable, 0) == 0 ||
		   fnmatch("*_SERVICE_PORT*", variable, 0) == 0 ||
		   fnmatch("*_PORT_[0-9]*_TCP*", variable, 0) == 0;
}

static void
take_the_rest(Variables *variables)
{
	for (char **entry = environ; *entry;)
	{
		const char *variable, *value;

		if (strncmp(*entry, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) != 0 || !strchr(*entry, '='))
		{
			entry++;
			continue;
		}
		variable = text("%.*s", (int) strcspn(*entry, "="), *entry);
		value = take(variable);
		if (value[0] && !is_of_a_service(variable, value))
			assign(variables, change_case(variable + strlen(VARIABLE_PREFIX), tolower), value,
				   variable);
		entry = environ;
	}
}

static void
require(const Variables *variables, const char *name, const char *variable)
{
	const Assignment *found = variables_find(variables, name);

	if (!found || !found->value[strspn(found->value, " ,")])
		die("%s is not set, or is empty; see " COMMAND " --help", variable);
}

void
variables_demand_list(const char *reason)
{
	die("PGLSN_TABLE_NAMES is not set, or is empty%s. List the outboxes, like queue.events, or "
		"write *.* for every table with the columns topic and payload.",
		reason);
}

static void
refuse(const Variables *variables, const char *name)
{
	if (variables_find(variables, name))
		die("%s has no meaning for this command", variables_name_of(variables, name));
}

static void
check_without_state(Variables *variables)
{
	variables_set_default(variables, "on_error", "stop");
	if (strcasecmp(variables_find(variables, "on_error")->value, "dead_letter") == 0)
		die("PGLSN_ON_ERROR=dead_letter needs PGLSN_STATE_DIR, or no dead letter would last");
}

/* Makes a relative path absolute, since the private server would look in its data directory. */
static void
anchor_options_file(void)
{
	const char *path = getenv("PGLSN_KAFKA_OPTIONS_FILE");
	const char *here = getcwd(NULL, 0);

	if (path && path[0] && path[0] != '/' && here)
		setenv("PGLSN_KAFKA_OPTIONS_FILE", text("%s/%s", here, path), true);
}

void
variables_take(Variables *variables)
{
	const char *state_dir = take("PGLSN_STATE_DIR");

	*variables = (Variables){.state_dir = state_dir && state_dir[0] ? state_dir : NULL};
	take_those_of_pg_listener(variables);
	anchor_options_file();
	take_the_rest(variables);
	require(variables, "remote", "PGLSN_REMOTE");
	require(variables, "slot", "PGLSN_SLOT");
	require(variables, "brokers", "PGLSN_KAFKA_HOSTS");
	refuse(variables, "databases");
	refuse(variables, "conninfo");
	variables_set_default(variables, "http_port", "9938");
	if (!variables->state_dir)
		check_without_state(variables);
}
