/*
 * The table of settings, and the hooks through which the server checks them.
 *
 * To add a setting pglsn_kafka.<name> that each database's relay can have its own value of:
 *
 *   1. Add a member <name> to RelaySettings in values.h. For an enum, also add its type there, and
 *      settings_<name>_choices in values.h and values.c.
 *   2. Below, add its hook: STRING_HOOK(), SECRET_HOOKS() if the text can hold a password, or
 *      CHECK_HOOK() for another type. Then add its row to definitions_table.
 *   3. If some text is malformed, add a line for it to validate_setting() in validate.c.
 *   4. Describe it in docs/configuration.md, and add its line to expected/settings.out. A test of
 *      each fails until you do.
 *
 * The rest follows from the table. The relay reads settings_relay.<name>, and restarts when a
 * reload changes it; a session gets the relay's value from settings_for_database(); and the command
 * takes it as PGLSN_<NAME>. A setting for the whole server, such as http_port, is instead a
 * variable in values.c and a call in definitions_install().
 *
 * Other kinds of option are defined elsewhere:
 *
 *   a Kafka property in kafka_options     the list `allowed` in settings/kafka/allow_list.c
 *   a word of new_topics                  settings/kafka/new_topics.c
 *   an option of capture()                table/capture_options.c
 *   a variable that only the command has  command/variables.c
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"

#include "common/version.h"
#include "server/compat.h"
#include "settings/definitions.h"
#include "settings/validate.h"

#define PREFIX EXTENSION_NAME "."

bool definitions_inherited[sizeof(RelaySettings)];

/*
 * Whether the value comes from ALTER SYSTEM, ALTER DATABASE or ALTER ROLE. ALTER SYSTEM tries its
 * value as PGC_S_FILE, like a reload. Being in a transaction does not tell those two apart, since a
 * session also reloads between the statements of a transaction; the running statement does.
 */
static bool
is_being_altered(GucSource source)
{
	return source == PGC_S_TEST || (source == PGC_S_FILE && ActivePortal &&
									ActivePortal->commandTag == CMDTAG_ALTER_SYSTEM);
}

/* Raises its own errors, because the usual one would quote the value and log the statement. */
static void
check_text(const char *name, const char *value, GucSource source)
{
	if (!value || !is_being_altered(source))
		return;
	setting_problem_raise(name, validate_setting(name, value));
	if (source == PGC_S_TEST)
		validate_public_value(name, value);
}

static bool
check_databases(char **value, void **extra, GucSource source)
{
	check_text("databases", *value, source);
	return true;
}

static bool
check_relay_setting(const char *name, size_t offset, const char *text, GucSource source)
{
	if (source == PGC_S_SESSION)
	{
		GUC_check_errmsg("parameter \"" PREFIX "%s\" cannot be set for a session", name);
		GUC_check_errdetail("The relay is another process, and would not see it.");
		GUC_check_errhint("Use ALTER SYSTEM and pg_reload_conf(), or ALTER DATABASE ... SET and "
						  "pglsn_kafka.restart().");
		return false;
	}
	if (source >= PGC_S_GLOBAL && source <= PGC_S_CLIENT)
		definitions_inherited[offset] = true;
	check_text(name, text, source);
	return true;
}

/*
 * Keeps a secret in a setting from pg_read_all_settings, and so from pg_monitor. pg_settings shows
 * a setting's stored text in more than one column, whatever its show hook says. So if the text
 * holds a secret, or is too malformed to tell, the server is given a stand-in to store, and the
 * real text travels beside it as the setting's extra data.
 */
static bool
hide_secret(const char *name, char **value, void **extra)
{
	size_t size;

	if (!*value || !**value ||
		(!validate_find_secret(name, *value) && !validate_setting(name, *value)))
		return true;
	size = strlen(*value) + 1;
	if (!(*extra = compat_setting_alloc(size)))
		return false;
	memcpy(*extra, *value, size);
	strlcpy(*value, "(hidden)", size);
	return true;
}

static const char *
show_secret(const char *real, const char *stored)
{
	return IsTransactionState() && superuser() ? real : stored;
}

/* A check hook is not told which setting it checks, so each needs its own. */
#define CHECK_HOOK(member, name, pointer_type, text)                                               \
	static bool check_##member(pointer_type value, void **extra, GucSource source)                 \
	{                                                                                              \
		return check_relay_setting(name, offsetof(RelaySettings, member), text, source);           \
	}
#define STRING_HOOK(member) CHECK_HOOK(member, #member, char **, *value)

#define SECRET_HOOKS(member)                                                                       \
	static char *stored_##member;                                                                  \
	static bool check_##member(char **value, void **extra, GucSource source)                       \
	{                                                                                              \
		return check_relay_setting(#member, offsetof(RelaySettings, member), *value, source) &&    \
			   hide_secret(#member, value, extra);                                                 \
	}                                                                                              \
	static void assign_##member(const char *value, void *extra)                                    \
	{                                                                                              \
		settings_relay.member = extra ? extra : unconstify(char *, value);                         \
	}                                                                                              \
	static const char *show_##member(void)                                                         \
	{                                                                                              \
		return show_secret(settings_relay.member, stored_##member);                                \
	}

SECRET_HOOKS(conninfo)
SECRET_HOOKS(kafka_options)
SECRET_HOOKS(remote)
SECRET_HOOKS(schema_registry)
STRING_HOOK(brokers)
STRING_HOOK(kafka_options_file)
STRING_HOOK(new_topics)
STRING_HOOK(position_topic)
STRING_HOOK(publication)
STRING_HOOK(slot)
STRING_HOOK(start_lsn)
STRING_HOOK(tables)
STRING_HOOK(topic_prefix)
STRING_HOOK(transactional_id)
STRING_HOOK(unrelayed_tables)
CHECK_HOOK(auto_snapshot_limit_kb, "auto_snapshot_limit", int *, NULL)
CHECK_HOOK(decoder, "decoder", int *, NULL)
CHECK_HOOK(delivery, "delivery", int *, NULL)
CHECK_HOOK(enabled, "enabled", bool *, NULL)
CHECK_HOOK(max_buffer_kb, "max_buffer", int *, NULL)
CHECK_HOOK(missing_topic_timeout_ms, "missing_topic_timeout", int *, NULL)
CHECK_HOOK(on_error, "on_error", int *, NULL)
CHECK_HOOK(pg_listener_records, "pg_listener_records", bool *, NULL)

#define MEMBER(member, kind, hook)                                                                 \
	.offset = offsetof(RelaySettings, member), .type = (kind), .check.hook = check_##member
#define STRING(member) .name = PREFIX #member, MEMBER(member, SETTING_STRING, of_string)
#define SECRET(member)                                                                             \
	STRING(member), .flags = GUC_SUPERUSER_ONLY, .stored = &stored_##member,                       \
					.assign = assign_##member, .show = show_##member
#define ENUM(member)                                                                               \
	.name = PREFIX #member, MEMBER(member, SETTING_ENUM, of_int),                                  \
	.choices = settings_##member##_choices

const Setting definitions_table[] = {
	{SECRET(conninfo), .initial = "",
	 .description = "Connection string for the relay's replication connection to this server."},
	{SECRET(remote), .initial = "",
	 .description = "Connection string of another server to read, in place of this database."},
	{STRING(publication), .initial = "",
	 .description = "Publication for pgoutput; empty for one named after the slot."},
	{STRING(tables), .initial = "", .flags = GUC_LIST_INPUT,
	 .description = "Outbox tables whose new rows are sent to Kafka."},
	{STRING(unrelayed_tables), .initial = "", .flags = GUC_LIST_INPUT,
	 .description = "Remote tables whose rows are known not to be events, on an adopted slot."},
	{STRING(slot), .initial = "",
	 .description = "Replication slot to read; empty for one named after the database."},
	{STRING(start_lsn), .initial = "0/0",
	 .description = "Skips the transactions that commit before this WAL position."},
	{STRING(brokers), .initial = "", .flags = GUC_LIST_INPUT,
	 .description = "Kafka brokers to connect to first, as host:port."},
	{SECRET(kafka_options), .initial = "",
	 .description = "librdkafka properties, as name=value pairs."},
	{STRING(kafka_options_file), .initial = "",
	 .description = "File of librdkafka properties, which is the place for secrets."},
	{STRING(transactional_id), .initial = "",
	 .description = "Kafka transactional id for exactly_once; empty for a generated one."},
	{STRING(position_topic), .initial = "pglsn_kafka.positions",
	 .description = "Topic in which exactly_once keeps its position."},
	{STRING(new_topics), .initial = "", .flags = GUC_LIST_INPUT,
	 .description = "Creates missing topics with these name=value pairs; empty for none."},
	{STRING(topic_prefix), .initial = "",
	 .description = "Begins the topics of captured tables; empty for the database's name."},
	{SECRET(schema_registry), .initial = "",
	 .description = "URL of the schema registry, for the formats avro and json_schema."},
	{.name = PREFIX "enabled",
	 MEMBER(enabled, SETTING_BOOL, of_bool),
	 .initial = "on",
	 .description = "Runs the relay; while this is off, the slot keeps its place."},
	{.name = PREFIX "pg_listener_records",
	 MEMBER(pg_listener_records, SETTING_BOOL, of_bool),
	 .initial = "off",
	 .description = "Sends a remote server's listed tables without keys or headers, and bytea as "
					"hex."},
	{.name = PREFIX "max_buffer",
	 MEMBER(max_buffer_kb, SETTING_INT, of_int),
	 .initial = "64MB",
	 .flags = GUC_UNIT_KB,
	 .minimum = 256,
	 .description = "Most memory for events that await Kafka."},
	{.name = PREFIX "auto_snapshot_limit",
	 MEMBER(auto_snapshot_limit_kb, SETTING_INT, of_int),
	 .initial = "10GB",
	 .flags = GUC_UNIT_KB,
	 .description = "Largest captured table whose snapshot starts by itself; 0 is never."},
	{.name = PREFIX "missing_topic_timeout",
	 MEMBER(missing_topic_timeout_ms, SETTING_INT, of_int),
	 .initial = "0",
	 .flags = GUC_UNIT_MS,
	 .description =
		 "Time to wait for a topic to be created before on_error applies; 0 is forever."},
	{ENUM(on_error), .initial = "dead_letter",
	 .description = "What to do with an event that Kafka can never accept."},
	{ENUM(delivery), .initial = "at_least_once",
	 .description = "Whether events may repeat after a fault."},
	{ENUM(decoder), .initial = "wal2json", .description = "Output plugin for a new slot."},
};

const size_t definitions_count = lengthof(definitions_table);

void *
definitions_member(RelaySettings *settings, const Setting *setting)
{
	return (char *) settings + setting->offset;
}

void
definitions_assign(RelaySettings *settings, const Setting *setting, const char *text)
{
	void *member = definitions_member(settings, setting);
	bool flag;
	int number;

	switch (setting->type)
	{
		case SETTING_STRING:
			*(char **) member = pstrdup(text);
			break;
		case SETTING_BOOL:
			if (parse_bool(text, &flag))
				*(bool *) member = flag;
			break;
		case SETTING_INT:
			if (parse_int(text, &number, setting->flags, NULL) && number >= setting->minimum)
				*(int *) member = number;
			break;
		case SETTING_ENUM:
			for (const struct config_enum_entry *choice = setting->choices; choice->name; choice++)
			{
				/*
				 * The default decoder is a hidden choice, and is spelt like one that a user may
				 * name.
				 */
				if (pg_strcasecmp(choice->name, text) == 0 &&
					(!choice->hidden || text == setting->initial))
					*(int *) member = choice->val;
			}
			break;
	}
}

static void
define(const Setting *setting)
{
	void *member = definitions_member(&settings_relay, setting);

	if (setting->type != SETTING_STRING)
		definitions_assign(&settings_relay, setting, setting->initial);
	switch (setting->type)
	{
		case SETTING_STRING:
			DefineCustomStringVariable(setting->name, setting->description, NULL,
									   setting->stored ? setting->stored : member, setting->initial,
									   PGC_SUSET, setting->flags, setting->check.of_string,
									   setting->assign, setting->show);
			break;
		case SETTING_BOOL:
			DefineCustomBoolVariable(setting->name, setting->description, NULL, member,
									 *(bool *) member, PGC_SUSET, setting->flags,
									 setting->check.of_bool, NULL, NULL);
			break;
		case SETTING_INT:
			DefineCustomIntVariable(setting->name, setting->description, NULL, member,
									*(int *) member, setting->minimum, INT_MAX, PGC_SUSET,
									setting->flags, setting->check.of_int, NULL, NULL);
			break;
		case SETTING_ENUM:
			DefineCustomEnumVariable(setting->name, setting->description, NULL, member,
									 *(int *) member, setting->choices, PGC_SUSET, setting->flags,
									 setting->check.of_int, NULL, NULL);
			break;
	}
}

void
definitions_install(void)
{
	for (size_t i = 0; i < definitions_count; i++)
		define(&definitions_table[i]);
	DefineCustomStringVariable(PREFIX "databases", "Databases to relay.", NULL, &settings_databases,
							   "postgres", PGC_SIGHUP, GUC_LIST_INPUT, check_databases, NULL, NULL);
	DefineCustomIntVariable(PREFIX "http_port", "Port for /metrics and /healthz; 0 is off.", NULL,
							&settings_http_port, 0, 0, 65535, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomStringVariable(PREFIX "http_address", "Address on which the HTTP port listens.",
							   NULL, &settings_http_address, "127.0.0.1", PGC_SIGHUP, 0, NULL, NULL,
							   NULL);
	compat_reserve_guc_prefix(EXTENSION_NAME);
}
