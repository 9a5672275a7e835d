#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_db_role_setting.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "tcop/pquery.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "server/compat.h"
#include "server/row.h"
#include "settings/hidden.h"
#include "settings/kafka_options.h"
#include "settings/settings.h"
#include "settings/validate.h"

#define PREFIX EXTENSION_NAME "."

typedef enum SettingType
{
	SETTING_STRING,
	SETTING_BOOL,
	SETTING_INT,
	SETTING_ENUM
} SettingType;

/* A member of RelaySettings. */
typedef struct Setting
{
	const char *name;
	size_t offset;
	SettingType type;
	const char *description;
	const char *initial; /* as it would be written in the file */
	int flags;
	int minimum;
	const struct config_enum_entry *choices;
	union
	{
		GucStringCheckHook of_string;
		GucBoolCheckHook of_bool;
		GucIntCheckHook of_int;
	} check;

	/* For one that may hold a secret; see settings/hidden.h */
	char **stored;
	GucStringAssignHook assign;
	GucShowHook show;
} Setting;

RelaySettings settings_relay;
char *settings_databases;
int settings_http_port;
char *settings_http_address;

/* By offset: whether this session got the value from its database, role or client. */
static bool inherited[sizeof(RelaySettings)];

static const struct config_enum_entry on_error_choices[] = {
	{"dead_letter", ON_ERROR_DEAD_LETTER, false}, {"stop", ON_ERROR_STOP, false}, {NULL, 0, false}};

static const struct config_enum_entry delivery_choices[] = {
	{"at_least_once", DELIVERY_AT_LEAST_ONCE, false},
	{"exactly_once", DELIVERY_EXACTLY_ONCE, false},
	{NULL, 0, false}};

static const struct config_enum_entry decoder_choices[] = {
	{"wal2json", DECODER_WAL2JSON, false}, {"native", DECODER_NATIVE, false}, {NULL, 0, false}};

/*
 * ALTER SYSTEM tries a value as if it came from the file. Being in a transaction does not tell the
 * two apart, since a session also reloads between the statements of one.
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
	settings_raise(name, validate_setting(name, value));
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
		inherited[offset] = true;
	check_text(name, text, source);
	return true;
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
			   hidden_check(#member, value, extra);                                                \
	}                                                                                              \
	static void assign_##member(const char *value, void *extra)                                    \
	{                                                                                              \
		settings_relay.member = extra ? extra : unconstify(char *, value);                         \
	}                                                                                              \
	static const char *show_##member(void)                                                         \
	{                                                                                              \
		return hidden_show(settings_relay.member, stored_##member);                                \
	}

SECRET_HOOKS(conninfo)
SECRET_HOOKS(kafka_options)
STRING_HOOK(brokers)
STRING_HOOK(kafka_options_file)
STRING_HOOK(position_topic)
STRING_HOOK(slot)
STRING_HOOK(start_lsn)
STRING_HOOK(tables)
STRING_HOOK(transactional_id)
CHECK_HOOK(decoder, "decoder", int *, NULL)
CHECK_HOOK(delivery, "delivery", int *, NULL)
CHECK_HOOK(enabled, "enabled", bool *, NULL)
CHECK_HOOK(max_buffer_kb, "max_buffer", int *, NULL)
CHECK_HOOK(missing_topic_timeout_ms, "missing_topic_timeout", int *, NULL)
CHECK_HOOK(on_error, "on_error", int *, NULL)

#define MEMBER(member, kind, hook)                                                                 \
	.offset = offsetof(RelaySettings, member), .type = (kind), .check.hook = check_##member
#define STRING(member) .name = PREFIX #member, MEMBER(member, SETTING_STRING, of_string)
#define SECRET(member)                                                                             \
	STRING(member), .flags = GUC_SUPERUSER_ONLY, .stored = &stored_##member,                       \
					.assign = assign_##member, .show = show_##member
#define ENUM(member)                                                                               \
	.name = PREFIX #member, MEMBER(member, SETTING_ENUM, of_int), .choices = member##_choices

static const Setting definitions[] = {
	{SECRET(conninfo), .initial = "",
	 .description = "Connection string for the relay's replication connection to this server."},
	{STRING(tables), .initial = "", .flags = GUC_LIST_INPUT,
	 .description = "Outbox tables whose new rows are sent to Kafka."},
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
	{.name = PREFIX "enabled",
	 MEMBER(enabled, SETTING_BOOL, of_bool),
	 .initial = "on",
	 .description = "Runs the relay; while this is off, the slot keeps its place."},
	{.name = PREFIX "max_buffer",
	 MEMBER(max_buffer_kb, SETTING_INT, of_int),
	 .initial = "64MB",
	 .flags = GUC_UNIT_KB,
	 .minimum = 256,
	 .description = "Most memory for events that await Kafka."},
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

static void *
member_of(RelaySettings *settings, const Setting *setting)
{
	return (char *) settings + setting->offset;
}

/* Like the server, leaves the value alone if the text is not of its type. */
static void
assign(RelaySettings *settings, const Setting *setting, const char *text)
{
	void *member = member_of(settings, setting);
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
				if (pg_strcasecmp(choice->name, text) == 0)
					*(int *) member = choice->val;
			}
			break;
	}
}

static void
define(const Setting *setting)
{
	void *member = member_of(&settings_relay, setting);

	if (setting->type != SETTING_STRING)
		assign(&settings_relay, setting, setting->initial);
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
settings_define(void)
{
	for (size_t i = 0; i < lengthof(definitions); i++)
		define(&definitions[i]);
	DefineCustomStringVariable(PREFIX "databases", "Databases to relay.", NULL, &settings_databases,
							   "postgres", PGC_SIGHUP, GUC_LIST_INPUT, check_databases, NULL, NULL);
	DefineCustomIntVariable(PREFIX "http_port", "Port for /metrics and /healthz; 0 is off.", NULL,
							&settings_http_port, 0, 0, 65535, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomStringVariable(PREFIX "http_address", "Address on which the HTTP port listens.",
							   NULL, &settings_http_address, "127.0.0.1", PGC_SIGHUP, 0, NULL, NULL,
							   NULL);
	compat_reserve_guc_prefix(EXTENSION_NAME);
}

static const Setting *
find_setting(const char *name, size_t length)
{
	for (size_t i = 0; i < lengthof(definitions); i++)
	{
		if (strlen(definitions[i].name) == length &&
			pg_strncasecmp(definitions[i].name, name, length) == 0)
			return &definitions[i];
	}
	return NULL;
}

/* Applies one row of pg_db_role_setting, and clears `stale` for each setting in it. */
static void
apply_catalog_row(RelaySettings *settings, Oid database, Oid role, bool *stale)
{
	Relation catalog = table_open(DbRoleSettingRelationId, AccessShareLock);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;
	Datum array = 0;
	bool absent = true;
	Datum *entries = NULL;
	int count = 0;

	ScanKeyInit(&keys[0], Anum_pg_db_role_setting_setdatabase, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(database));
	ScanKeyInit(&keys[1], Anum_pg_db_role_setting_setrole, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(role));
	scan = systable_beginscan(catalog, DbRoleSettingDatidRolidIndexId, true, NULL, 2, keys);
	if ((tuple = systable_getnext(scan)))
		array = heap_getattr(tuple, Anum_pg_db_role_setting_setconfig, RelationGetDescr(catalog),
							 &absent);
	if (!absent)
		deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT, &entries,
						  NULL, &count);
	for (int i = 0; i < count; i++)
	{
		const char *entry = TextDatumGetCString(entries[i]);
		const char *equals = strchr(entry, '=');
		const Setting *setting = equals ? find_setting(entry, equals - entry) : NULL;

		if (!setting)
			continue;
		assign(settings, setting, equals + 1);
		stale[setting->offset] = false;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}

/* An inherited value took the place of the server's, which is now found only in its files. */
static void
apply_config_files(RelaySettings *settings, const bool *stale)
{
	ConfigVariable *head = NULL;
	ConfigVariable *tail = NULL;

	ParseConfigFile(ConfigFileName, false, NULL, 0, 0, DEBUG1, &head, &tail);
	ParseConfigFile(PG_AUTOCONF_FILENAME, false, NULL, 0, 0, DEBUG1, &head, &tail);
	for (size_t i = 0; i < lengthof(definitions); i++)
	{
		if (stale[definitions[i].offset])
			assign(settings, &definitions[i], definitions[i].initial);
	}
	for (const ConfigVariable *line = head; line; line = line->next)
	{
		const Setting *setting = line->name ? find_setting(line->name, strlen(line->name)) : NULL;

		if (setting && stale[setting->offset])
			assign(settings, setting, line->value);
	}
	FreeConfigVariables(head);
}

RelaySettings *
settings_for_database(void)
{
	RelaySettings *settings = palloc(sizeof(RelaySettings));
	bool stale[sizeof(RelaySettings)];

	*settings = settings_relay;
	for (size_t i = 0; i < lengthof(definitions); i++)
	{
		if (definitions[i].type == SETTING_STRING)
			assign(settings, &definitions[i], *(char **) member_of(settings, &definitions[i]));
	}

	/* From the weakest to the strongest. A relay runs as the bootstrap superuser. */
	memcpy(stale, inherited, sizeof(stale));
	apply_catalog_row(settings, InvalidOid, InvalidOid, stale);
	apply_catalog_row(settings, MyDatabaseId, InvalidOid, stale);
	apply_catalog_row(settings, InvalidOid, BOOTSTRAP_SUPERUSERID, stale);
	apply_catalog_row(settings, MyDatabaseId, BOOTSTRAP_SUPERUSERID, stale);
	if (memchr(stale, 1, sizeof(stale)))
		apply_config_files(settings, stale);
	return settings;
}

uint64
settings_digest(void)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pglsn_kafka digest", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	uint64 digest = 0;

	for (size_t i = 0; i < lengthof(definitions); i++)
	{
		const void *value = member_of(&settings_relay, &definitions[i]);
		size_t size = definitions[i].type == SETTING_BOOL ? sizeof(bool) : sizeof(int);

		if (definitions[i].type == SETTING_STRING)
		{
			value = *(char *const *) value;
			size = strlen(value);
		}
		digest = hash_bytes_extended(value, (int) size, digest);
	}
	digest = kafka_options_digest_files(&settings_relay, digest);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return digest;
}

const char *
settings_plugin_name(DecoderKind decoder)
{
	return decoder == DECODER_NATIVE ? EXTENSION_NAME : "wal2json";
}

const char *
settings_decoder_name(DecoderKind decoder)
{
	return decoder_choices[decoder].name;
}
