/*
 * The settings as a relay has them, worked out in a process that is not the relay.
 *
 * A session keeps the values of ALTER DATABASE and ALTER ROLE that held when it connected, and its
 * role is not the relay's. So its own settings_relay can differ from the relay's, and
 * settings_for_database() applies the catalog afresh. Say Ann connects while ALTER DATABASE sets
 * pglsn_kafka.tables = 'a', and Bob then resets that. Ann's session still has 'a', and the catalog
 * has nothing, so the value is "stale": the right one is in postgresql.conf, which is read again
 * for it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_db_role_setting.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "server/compat.h"
#include "server/fixed_settings.h"
#include "server/problem.h"
#include "server/shared.h"
#include "server/sql.h"
#include "settings/definitions.h"
#include "settings/kafka/kafka_options.h"
#include "settings/settings.h"
#include "settings/syntax.h"
#include "settings/validate.h"
#include "common/version.h"

static const Setting *
find_setting(const char *name, size_t length)
{
	for (size_t i = 0; i < definitions_count; i++)
	{
		if (strlen(definitions_table[i].name) == length &&
			pg_strncasecmp(definitions_table[i].name, name, length) == 0)
			return &definitions_table[i];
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
		definitions_assign(settings, setting, equals + 1);
		stale[setting->offset] = false;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}

/*
 * Gives each stale setting the server's own value, which this session can find only in the files.
 */
static void
apply_config_files(RelaySettings *settings, const bool *stale)
{
	ConfigVariable *head = NULL;
	ConfigVariable *tail = NULL;

	ParseConfigFile(ConfigFileName, false, NULL, 0, 0, DEBUG1, &head, &tail);
	ParseConfigFile(PG_AUTOCONF_FILENAME, false, NULL, 0, 0, DEBUG1, &head, &tail);
	for (size_t i = 0; i < definitions_count; i++)
	{
		if (stale[definitions_table[i].offset])
			definitions_assign(settings, &definitions_table[i], definitions_table[i].initial);
	}
	for (const ConfigVariable *line = head; line; line = line->next)
	{
		const Setting *setting = line->name ? find_setting(line->name, strlen(line->name)) : NULL;

		if (setting && stale[setting->offset])
			definitions_assign(settings, setting, line->value);
	}
	FreeConfigVariables(head);
}

RelaySettings *
settings_for_database(void)
{
	RelaySettings *settings = palloc(sizeof(RelaySettings));
	bool stale[sizeof(RelaySettings)];

	*settings = settings_relay;
	for (size_t i = 0; i < definitions_count; i++)
	{
		if (definitions_table[i].type == SETTING_STRING)
			definitions_assign(settings, &definitions_table[i],
							   *(char **) definitions_member(settings, &definitions_table[i]));
	}

	/* From the weakest to the strongest. A relay runs as the bootstrap superuser. */
	memcpy(stale, definitions_inherited, sizeof(stale));
	apply_catalog_row(settings, InvalidOid, InvalidOid, stale);
	apply_catalog_row(settings, MyDatabaseId, InvalidOid, stale);
	apply_catalog_row(settings, InvalidOid, BOOTSTRAP_SUPERUSERID, stale);
	apply_catalog_row(settings, MyDatabaseId, BOOTSTRAP_SUPERUSERID, stale);
	if (memchr(stale, 1, sizeof(stale)))
		apply_config_files(settings, stale);
	return settings;
}

uint64
settings_catalog_digest(void)
{
	const char *entries = sql_value(
		sql("SELECT coalesce(string_agg(entry, ' ' ORDER BY setrole, setdatabase, entry), '') "
			"FROM pg_db_role_setting, unnest(setconfig) AS entry "
			"WHERE setdatabase IN (0, $1::oid) AND setrole IN (0, $2::oid) "
			"AND (starts_with(lower(entry), 'pglsn_kafka.') OR starts_with(entry, 'lc_monetary='))",
			OID_TEXT(MyDatabaseId), OID_TEXT(BOOTSTRAP_SUPERUSERID)));

	return hash_bytes_extended((const unsigned char *) entries, (int) strlen(entries), 0) | 1;
}

uint64
settings_digest(void)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pglsn_kafka digest", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	const char *money = fixed_settings_money_locale();
	uint64 digest = hash_bytes_extended((const unsigned char *) money, (int) strlen(money), 0);

	for (size_t i = 0; i < definitions_count; i++)
	{
		const void *value = definitions_member(&settings_relay, &definitions_table[i]);
		size_t size = definitions_table[i].type == SETTING_BOOL ? sizeof(bool) : sizeof(int);

		if (definitions_table[i].type == SETTING_STRING)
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

List *
settings_parse_databases(const char *text)
{
	List *names;

	setting_problem_raise("databases", syntax_databases(text, &names));
	return names;
}

XLogRecPtr
settings_parse_start_lsn(const char *text)
{
	XLogRecPtr lsn;

	setting_problem_raise("start_lsn", syntax_lsn(text, &lsn));
	return lsn;
}

static void
require_valid(const char *name, const char *value)
{
	setting_problem_raise(name, validate_setting(name, value));
}

void
settings_validate_slot(const RelaySettings *settings)
{
	require_valid("conninfo", settings->conninfo);
	require_valid("publication", settings->publication);
	require_valid("remote", settings->remote);
	require_valid("slot", settings->slot);
	if (settings->decoder == DECODER_PGOUTPUT && !settings->remote[0])
		setting_problem_raise("decoder", setting_problem("pgoutput is only for pglsn_kafka.remote.",
														 "To read this database, use native."));
}

void
settings_validate(const RelaySettings *settings)
{
	settings_validate_slot(settings);
	for (size_t i = 0; i < definitions_count; i++)
	{
		const Setting *setting = &definitions_table[i];

		/* kafka_options is judged below, together with the file that it overrides. */
		if (setting->type == SETTING_STRING &&
			setting->offset != offsetof(RelaySettings, kafka_options))
			require_valid(
				setting->name + strlen(EXTENSION_NAME "."),
				*(char **) definitions_member(unconstify(RelaySettings *, settings), setting));
	}
	(void) kafka_options_load(settings);
}

void
settings_warn_without_registry(void)
{
	if (!settings_for_database()->schema_registry[0])
		PROBLEM_WARN(REGISTRY_NOT_SET);
}

bool
settings_name_remote(void)
{
	const SharedRelay *relay;
	bool is_likely = settings_relay.remote[0] != '\0';

	/* settings_for_database() reads the catalog, so two cheap signs are looked at first. */
	if (shared && !is_likely)
	{
		shared_lock(LW_SHARED);
		is_likely = (relay = shared_find(MyDatabaseId)) && relay->status.is_remote;
		shared_unlock();
	}
	return is_likely && settings_for_database()->remote[0];
}

void
settings_refuse_with_remote(const char *function, const char *hint)
{
	if (settings_name_remote())
		problem_raise_hint(PROBLEM(NOT_WITH_REMOTE, function), "%s", hint);
}
