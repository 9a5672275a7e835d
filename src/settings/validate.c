#include "postgres.h"

#include "libpq-fe.h"

#include "server/row.h"
#include "settings/kafka_options.h"
#include "settings/settings.h"
#include "settings/syntax.h"
#include "settings/validate.h"

/* The statement that set a value may hold a secret, so none of these errors logs it. */

void
settings_raise(const char *name, const Problem *problem)
{
	if (problem)
		ereport(
			ERROR,
			errcode(problem->in_file ? ERRCODE_CONFIG_FILE_ERROR : ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for parameter \"" EXTENSION_NAME ".%s\"", name),
			errdetail("%s", problem->detail), errhint("%s", problem->hint), errhidestmt(true),
			errhidecontext(true));
}

/* libpq's own message quotes the text around the fault, so it is not passed on. */
static Problem *
check_conninfo(const char *conninfo)
{
	PQconninfoOption *options = PQconninfoParse(conninfo, NULL);

	if (!options)
		return problem_new("The value is not a connection string, or has an unknown keyword.",
						   "Write libpq's keyword=value pairs, such as 'user=relay "
						   "passfile=/etc/postgresql/relay.pgpass', or a postgresql:// URI.");
	PQconninfoFree(options);
	return NULL;
}

const char *
settings_find_conninfo_secret(const char *conninfo)
{
	PQconninfoOption *options = PQconninfoParse(conninfo, NULL);
	char keyword[NAMEDATALEN] = "";

	for (const PQconninfoOption *option = options; option && option->keyword; option++)
	{
		if (option->val && option->val[0] != '\0' &&
			(strchr(option->dispchar, '*') || strncmp(option->keyword, "scram_", 6) == 0))
			strlcpy(keyword, option->keyword, sizeof(keyword));
	}
	PQconninfoFree(options);
	return keyword[0] != '\0' ? pstrdup(keyword) : NULL;
}

static Problem *
check_topic(const char *topic)
{
	if (topic_is_legal(bytes_of(topic)))
		return NULL;
	return problem_new("The value is not a legal name for a Kafka topic.",
					   "Use 1 to 249 letters, digits, dots, hyphens and underscores.");
}

Problem *
validate_setting(const char *name, const char *value)
{
	List *list;
	XLogRecPtr lsn;

	if (strcmp(name, "brokers") == 0)
		return syntax_brokers(value);
	if (strcmp(name, "conninfo") == 0)
		return check_conninfo(value);
	if (strcmp(name, "databases") == 0)
		return syntax_databases(value, &list);
	if (strcmp(name, "kafka_options") == 0)
		return kafka_options_check(value);
	if (strcmp(name, "position_topic") == 0)
		return check_topic(value);
	if (strcmp(name, "slot") == 0)
		return syntax_slot(value);
	if (strcmp(name, "start_lsn") == 0)
		return syntax_lsn(value, &lsn);
	if (strcmp(name, "tables") == 0)
		return syntax_tables(value, &list);
	return NULL;
}

const char *
validate_find_secret(const char *name, const char *value)
{
	if (strcmp(name, "conninfo") == 0)
		return settings_find_conninfo_secret(value);
	return strcmp(name, "kafka_options") == 0 ? kafka_options_find_secret(value) : NULL;
}

void
validate_public_value(const char *name, const char *value)
{
	const char *secret = validate_find_secret(name, value);
	const char *hint = strcmp(name, "conninfo") == 0
						   ? "Put the password in a file, and name that with passfile=."
						   : "Put it in a file, and name that with pglsn_kafka.kafka_options_file.";

	if (secret)
		settings_raise(name, problem_new(psprintf("\"%s\" is a secret, and every role can read the "
												  "settings of a database or role.",
												  secret),
										 hint));
}

List *
settings_parse_databases(const char *text)
{
	List *names;

	settings_raise("databases", syntax_databases(text, &names));
	return names;
}

XLogRecPtr
settings_parse_start_lsn(const char *text)
{
	XLogRecPtr lsn;

	settings_raise("start_lsn", syntax_lsn(text, &lsn));
	return lsn;
}

static void
require_valid(const char *name, const char *value)
{
	settings_raise(name, validate_setting(name, value));
}

void
settings_validate_slot(const RelaySettings *settings)
{
	require_valid("conninfo", settings->conninfo);
	require_valid("slot", settings->slot);
}

void
settings_validate(const RelaySettings *settings)
{
	require_valid("brokers", settings->brokers);
	settings_validate_slot(settings);
	require_valid("position_topic", settings->position_topic);
	require_valid("start_lsn", settings->start_lsn);
	require_valid("tables", settings->tables);
	(void) kafka_options_load(settings);
}
