/*
 * The parts of check() that look at this server: its settings, its background workers, and the
 * extension's own objects, with the roles and publications that can reach them.
 */
#include "postgres.h"

#include <sys/stat.h>

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "check/check.h"
#include "server/wakeup.h"
#include "server/workers.h"
#include "server/readable.h"
#include "settings/kafka/kafka_options.h"
#include "settings/validate.h"
#include "catalog/schema_owner_check.h"
#include "store/schema_version.h"

void
check_preload(Check *check)
{
	const char *list = "";
	List *libraries = NIL;

	if (shared)
	{
		check_ok(check, "the library is preloaded");
		return;
	}
	SplitDirectoriesString(pstrdup(shared_preload_libraries_string), ',', &libraries);
	foreach_ptr(const char, library, libraries)
		list = psprintf("%s%s, ", list, quote_literal_cstr(library));
	check_error(
		check,
		psprintf("ALTER SYSTEM SET shared_preload_libraries = %s'pglsn_kafka';" THEN_RESTART, list),
		"pglsn_kafka is not in shared_preload_libraries, so no relay runs");
}

void
check_wal_level(Check *check)
{
	if (wal_level >= WAL_LEVEL_LOGICAL)
		check_ok(check, "wal_level is logical");
	else
		check_error(check, "ALTER SYSTEM SET wal_level = logical;" THEN_RESTART,
					"wal_level is %s, so changes cannot be decoded", check_setting("wal_level"));
}

void
check_database(Check *check)
{
	List *names = settings_parse_databases(settings_databases);
	const char *launcher_error = shared ? shared_copy_error(shared->launcher_error) : "";
	const char *list = "";

	foreach_ptr(const char, name, names)
		list = psprintf("%s%s, ", list, quote_identifier(name));
	list = psprintf("%s%s", list, quote_identifier(check->database));

	if (!check_is_listed(check->database))
		check_error(check,
					psprintf("ALTER SYSTEM SET pglsn_kafka.databases = %s;" THEN_RELOAD,
							 quote_literal_cstr(list)),
					"database \"%s\" is not in pglsn_kafka.databases", check->database);
	else if (launcher_error[0] != '\0')
		check_error(check, "Correct pglsn_kafka.databases, and reload.", "%s",
					readable_utf8(launcher_error));
	else
		check_ok(check, "database \"%s\" is in pglsn_kafka.databases", check->database);
}

void
check_settings(Check *check)
{
	/* The server itself refuses a value that is not of its type, and keeps the one before. */
	const char *refused = check_value(
		"SELECT format('%s in %s, line %s', name, sourcefile, sourceline) FROM pg_file_settings "
		"WHERE name ILIKE 'pglsn\\_kafka.%' AND error IS NOT NULL ORDER BY seqno");
	const char *ignored;

	settings_validate(check->settings);
	if (refused)
		check_error(check, "Correct the line, and run SELECT pg_reload_conf();",
					"the server could not apply %s", refused);
	else if (check->relay && check->relay->catalog_settings &&
			 check->relay->catalog_settings != settings_catalog_digest())
		check_error(
			check, "SELECT pglsn_kafka.restart();",
			"the relay has not seen an ALTER DATABASE or ALTER ROLE of its settings, so the "
			"other rows may not be true of it");
	else if ((ignored = kafka_options_find_unprotected(check->settings)))
		check_warning(
			check, "Set security.protocol to SSL or SASL_SSL, or to PLAINTEXT if that is meant.",
			"%s has no effect without security.protocol, so events travel in the clear", ignored);
	else if ((ignored = kafka_options_list_ignored(check->settings)))
		check_ok(check, "the settings are well-formed; these Kafka properties are ignored: %s",
				 ignored);
	else
		check_ok(check, "the settings are well-formed");
}

static bool
file_shows_secrets(const RelaySettings *settings)
{
	struct stat status;
	List *options;

	if (stat(settings->kafka_options_file, &status) != 0 || !(status.st_mode & S_IROTH))
		return false;
	options = kafka_options_load(settings);
	foreach_ptr(const KafkaOption, option, options)
		if (option->secret)
			return true;
	return false;
}

void
check_secrets(Check *check)
{
	const RelaySettings *settings = check->settings;
	const char *login = settings->remote[0] ? "remote" : "conninfo";
	const char *in_conninfo =
		validate_find_secret(login, settings->remote[0] ? settings->remote : settings->conninfo);
	const char *in_options = kafka_options_find_secret(settings->kafka_options);
	const char *exposed = "which a reload may write to the log";

	if (in_conninfo)
		check_warning(check, "Put the password in a file, and name that with passfile=.",
					  "pglsn_kafka.%s holds \"%s\", %s", login, in_conninfo, exposed);
	if (in_options)
		check_warning(check, "Put it in a file, and name that with pglsn_kafka.kafka_options_file.",
					  "pglsn_kafka.kafka_options holds \"%s\", %s", in_options, exposed);
	else if (file_shows_secrets(settings))
		check_warning(check, psprintf("chmod o-r '%s'", settings->kafka_options_file),
					  "every user of this machine may read the secrets in \"%s\"",
					  settings->kafka_options_file);
	else if (!in_conninfo)
		check_ok(check, "no setting holds a secret");
}

/* One for each other database whose native slot is being read, and one for this if it is native. */
static int
count_decoders(bool is_native)
{
	return is_native +
		   atoi(check_value("SELECT count(DISTINCT database) FROM pg_replication_slots "
							"WHERE plugin = $1 AND active AND database <> current_database()",
							EXTENSION_NAME));
}

static bool
reads_through_walsender(const Check *check)
{
	return check->relay && check->relay->state == RELAY_STREAMING && check->slot &&
		   check->slot->active_pid != 0 && !wakeup_has_decoder(MyDatabaseId);
}

void
check_workers(Check *check)
{
	bool is_native = strcmp(check->plugin, EXTENSION_NAME) == 0;
	int needed =
		1 + list_length(settings_parse_databases(settings_databases)) + (settings_http_port != 0);
	int own = needed + count_decoders(is_native);
	int others = workers_count_others();
	bool has_room = own + others <= max_worker_processes;
	const char *detail = psprintf("pglsn_kafka needs %d background workers and others use %d; "
								  "max_worker_processes is %d",
								  own, others, max_worker_processes);
	const char *hint = psprintf("ALTER SYSTEM SET max_worker_processes = %d;" THEN_RESTART,
								Max(own + others, max_worker_processes + own));

	check->needs_walsender = !is_native || reads_through_walsender(check) ||
							 (!has_room && !(shared && wakeup_has_decoder(MyDatabaseId)));
	if (needed + others > max_worker_processes)
		check_error(check, hint, "%s", detail);
	else if (!has_room)
		check_warning(check, hint,
					  "%s, so a native slot is read through a walsender, which is slower", detail);
	else if (is_native && check->needs_walsender)
		check_warning(
			check, "It tries for one every ten seconds. If this lasts, lower max_parallel_workers.",
			"no background worker was spare just now, so the slot is read through a walsender, which is slower");
	else
		check_ok(check, "%s", detail);
}

void
check_http(Check *check)
{
	const char *error = shared ? shared_copy_error(shared->http_error) : "";

	if (settings_http_port == 0)
		check_ok(check, "the HTTP port is off");
	else if (!shared)
		check_warning(check, "Follow the hint for preload.", "no worker opens the HTTP port");
	else if (error[0] != '\0')
		check_error(check, "Change pglsn_kafka.http_port or pglsn_kafka.http_address, and reload.",
					"%s", readable_utf8(error));
	else
		check_ok(check, "metrics are served on \"%s\" port %d", settings_http_address,
				 settings_http_port);
}

void
check_version(Check *check)
{
	const char *installed = schema_version_installed();

	if (strcmp(installed, EXTENSION_VERSION) == 0)
		check_ok(check, "the library and the extension are at version %s", installed);
	else
		check_error(check, SCHEMA_UPDATE_STATEMENT ";",
					"the extension is at version %s, and the library at " EXTENSION_VERSION
					"; nothing is relayed, and no DDL is followed, until they are the same",
					installed);
}

void
check_publications(Check *check)
{
	const char *names =
		check_value("SELECT string_agg(DISTINCT quote_ident(pubname), ', ') "
					"FROM pg_publication_tables WHERE schemaname = $1 AND tablename = 'sources'",
					EXTENSION_NAME);

	if (names)
		check_warning(check,
					  "On each subscriber, run CREATE EXTENSION pglsn_kafka; it then ignores the "
					  "rows, dead letters aside. In Debezium, set schema.exclude.list=pglsn_kafka. "
					  "A publication that lists its tables needs neither.",
					  "publication %s has the tables of schema pglsn_kafka, and a subscriber that "
					  "lacks them stops",
					  names);
	else
		check_ok(check, "no publication has the relay's own tables");
}

void
check_privileges(Check *check)
{
	List *creators = sql(
		"SELECT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END "
		"FROM pg_namespace, aclexplode(nspacl) WHERE nspname = $1 AND privilege_type = 'CREATE' "
		"AND grantee NOT IN (SELECT oid FROM pg_roles WHERE rolsuper) ORDER BY 1",
		EXTENSION_NAME);
	bool found = creators != NIL;

	schema_owner_check_refuse();
	foreach_row(creator, creators)
		check_warning(check, psprintf("REVOKE CREATE ON SCHEMA pglsn_kafka FROM %s;", creator[0]),
					  "%s may create functions that could be taken for the extension's",
					  creator[0]);
	foreach_row(table, sql("SELECT DISTINCT c.oid, c.oid::regclass FROM pg_class c JOIN pg_trigger "
						   "ON tgrelid = c.oid WHERE relnamespace = $1::regnamespace "
						   "AND tgenabled = 'O' ORDER BY 1",
						   EXTENSION_NAME))
	{
		const char *trigger = sql_untrusted_trigger(atooid(table[0]));

		if (trigger)
			check_warning(
				check,
				"Drop the trigger. If its code may run as a superuser, use ALTER TABLE ... "
				"ENABLE ALWAYS TRIGGER instead.",
				"trigger \"%s\" may be another role's or drop rows, so no ordinary trigger on %s "
				"fires for the extension's changes",
				trigger, table[1]);
		found |= trigger != NULL;
	}
	if (!found)
		check_ok(check, "no other role's code is among the extension's objects");
}
