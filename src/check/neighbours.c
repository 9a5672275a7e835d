/*
 * The parts of check() that look at the extension's own objects, and at who else uses them.
 */
#include "postgres.h"

#include "catalog/schema_owner_check.h"
#include "store/schema_version.h"
#include "server/sql.h"
#include "check/check.h"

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
					EXTENSION_NAME, NULL);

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
	List *creators = check_rows(
		"SELECT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END "
		"FROM pg_namespace, aclexplode(nspacl) WHERE nspname = $1 AND privilege_type = 'CREATE' "
		"AND grantee NOT IN (SELECT oid FROM pg_roles WHERE rolsuper) ORDER BY 1",
		EXTENSION_NAME, NULL);
	bool found = creators != NIL;
	ListCell *cell;

	schema_owner_check_refuse();
	foreach(cell, creators)
		check_warning(
			check,
			psprintf("REVOKE CREATE ON SCHEMA pglsn_kafka FROM %s;", *(char **) lfirst(cell)),
			"%s may create functions that could be taken for the extension's",
			*(char **) lfirst(cell));
	foreach(cell,
			check_rows("SELECT DISTINCT c.oid, c.oid::regclass FROM pg_class c JOIN pg_trigger "
					   "ON tgrelid = c.oid WHERE relnamespace = $1::regnamespace "
					   "AND tgenabled = 'O' ORDER BY 1",
					   EXTENSION_NAME, NULL))
	{
		char **table = lfirst(cell);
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
