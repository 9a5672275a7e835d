#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/indexing.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

#include "store/schema_version.h"
#include "common/version.h"
#include "server/sql.h"

const char *
schema_version_installed(void)
{
	Relation extensions = table_open(ExtensionRelationId, AccessShareLock);
	const char *version = NULL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple row;
	bool is_null;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum(EXTENSION_NAME));
	scan = systable_beginscan(extensions, ExtensionNameIndexId, true, NULL, 1, &key);
	if ((row = systable_getnext(scan)))
		version = TextDatumGetCString(heap_getattr(row, Anum_pg_extension_extversion,
												   RelationGetDescr(extensions), &is_null));
	systable_endscan(scan);
	table_close(extensions, AccessShareLock);
	return version;
}

bool
schema_version_is_current(void)
{
	const char *version = schema_version_installed();

	/* The server sets the new version before it runs the script that makes the new objects. */
	return version && strcmp(version, EXTENSION_VERSION) == 0 &&
		   !(creating_extension &&
			 CurrentExtensionObject == get_extension_oid(EXTENSION_NAME, false));
}

bool
schema_version_hold(void)
{
	Oid sources = sql_own_table("sources");

	if (!OidIsValid(sources))
		return false;
	LockRelationOid(sources, AccessShareLock);
	return schema_version_is_current();
}

void
schema_version_require(void)
{
	const char *version;

	if (!schema_version_hold() && (version = schema_version_installed()))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("extension pglsn_kafka is at version %s, and its library at %s", version,
					   EXTENSION_VERSION),
				errdetail("A relay updates the extension when it starts, unless it is paused."),
				errhint("Run " SCHEMA_UPDATE_STATEMENT " as a superuser, or wait for the relay."));
}
