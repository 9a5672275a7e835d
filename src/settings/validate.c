/*
 * Which parser judges which setting. ALTER SYSTEM, a starting relay and check() all come here, so
 * they refuse the same text in the same words.
 */
#include "postgres.h"

#include "libpq-fe.h"

#include "common/record.h"
#include "settings/kafka/kafka_options.h"
#include "settings/kafka/new_topics.h"
#include "settings/syntax.h"
#include "settings/validate.h"

static bool
is_conninfo(const char *name)
{
	return strcmp(name, "conninfo") == 0 || strcmp(name, "remote") == 0;
}

/* libpq's own message quotes the text around the fault, so it is not passed on. */
static Problem *
check_conninfo(const char *conninfo)
{
	PQconninfoOption *options = PQconninfoParse(conninfo, NULL);

	if (!options)
		return setting_problem("The value is not a connection string, or has an unknown keyword.",
							   "Write libpq's keyword=value pairs, such as 'user=relay "
							   "passfile=/etc/postgresql/relay.pgpass', or a postgresql:// URI.");
	PQconninfoFree(options);
	return NULL;
}

static const char *
find_conninfo_secret(const char *conninfo)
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
	return setting_problem("The value is not a legal name for a Kafka topic.",
						   "Use 1 to 249 letters, digits, dots, hyphens and underscores.");
}

Problem *
validate_setting(const char *name, const char *value)
{
	List *list;
	XLogRecPtr lsn;
	NewTopicsSetting new_topics;

	if (strcmp(name, "brokers") == 0)
		return syntax_brokers(value);
	if (is_conninfo(name))
		return check_conninfo(value);
	if (strcmp(name, "publication") == 0 && strlen(value) >= NAMEDATALEN)
		return setting_problem("The name is longer than 63 bytes.",
							   "Write it as pg_publication has it, without quotes.");
	if (strcmp(name, "databases") == 0)
		return syntax_databases(value, &list);
	if (strcmp(name, "kafka_options") == 0)
		return kafka_options_check(value);
	if (strcmp(name, "new_topics") == 0)
		return new_topics_parse(value, &new_topics);
	if (strcmp(name, "position_topic") == 0 || (strcmp(name, "topic_prefix") == 0 && value[0]))
		return check_topic(value);
	if (strcmp(name, "schema_registry") == 0)
		return syntax_registry(value);
	if (strcmp(name, "slot") == 0)
		return syntax_slot(value);
	if (strcmp(name, "start_lsn") == 0)
		return syntax_lsn(value, &lsn);
	if (strcmp(name, "tables") == 0 || strcmp(name, "unrelayed_tables") == 0)
		return syntax_tables(value, &list);
	return NULL;
}

const char *
validate_find_secret(const char *name, const char *value)
{
	if (is_conninfo(name))
		return find_conninfo_secret(value);
	return strcmp(name, "kafka_options") == 0 ? kafka_options_find_secret(value) : NULL;
}

void
validate_public_value(const char *name, const char *value)
{
	const char *secret = validate_find_secret(name, value);
	const char *hint = is_conninfo(name)
						   ? "Put the password in a file, and name that with passfile=."
						   : "Put it in a file, and name that with pglsn_kafka.kafka_options_file.";

	if (secret)
		setting_problem_raise(
			name, setting_problem(psprintf("\"%s\" is a secret, and every role can read the "
										   "settings of a database or role.",
										   secret),
								  hint));
}
