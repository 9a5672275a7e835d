/*
 * Every DDL statement and most SQL functions ask whether the schema is current, and pg_extension
 * has no cache. So a backend remembers a yes, until the table `sources` is invalidated. Creating,
 * updating and dropping the extension each invalidate it, and so does rolling one of those back.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/indexing.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/rel.h"

#include "store/schema_version.h"
#include "common/version.h"
#include "server/problem.h"
#include "server/sql.h"

/* The extension, when it was last found to be current. */
static struct
{
	Oid extension;
	Oid sources; /* invalid if the question must be asked again */
} current;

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

static void
forget_current(Datum argument, Oid relation)
{
	if (!OidIsValid(relation) || relation == current.sources)
		current.sources = InvalidOid;
}

/* Locks `sources`, and returns whether `current` now describes the extension. */
static bool
lock_current(void)
{
	Oid sources = OidIsValid(current.sources) ? current.sources : sql_own_table("sources");

	if (!OidIsValid(sources))
		return false;
	LockRelationOid(sources, AccessShareLock); /* may call forget_current() */
	if (sources == current.sources)
		return true;
	if (sources != sql_own_table("sources"))
		return lock_current(); /* the extension was dropped while we waited */
	if (!schema_version_is_current())
		return false;
	if (!OidIsValid(current.extension))
		CacheRegisterRelcacheCallback(forget_current, 0);
	current.extension = get_extension_oid(EXTENSION_NAME, false);
	current.sources = sources;
	return true;
}

bool
schema_version_hold(void)
{
	return lock_current() && !(creating_extension && CurrentExtensionObject == current.extension);
}

void
schema_version_announce(void)
{
	CacheInvalidateRelcacheByRelid(sql_own_table("sources"));
}

void
schema_version_require(void)
{
	const char *version;

	if (!schema_version_hold() && (version = schema_version_installed()))
		PROBLEM_RAISE(SCHEMA_OUTDATED, version, EXTENSION_VERSION);
}
