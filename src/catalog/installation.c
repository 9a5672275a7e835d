#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xlog.h"
#include "catalog/pg_extension.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/pg_lsn.h"
#include "utils/rel.h"

#include "catalog/installation.h"
#include "catalog/sql.h"
#include "compat.h"
#include "source/slot.h"

#define LOCK_SUBJECT 0x706b

static const char *const status_names[] = {"new", "restored", "adopted", "active", "dropped"};

/* `values` are the table's columns, in order. */
static void
unpack(const Datum *values, Installation *installation)
{
	bytea *secret = DatumGetByteaPP(values[1]);
	const char *status = TextDatumGetCString(values[2]);

	memset(installation, 0, sizeof(Installation));
	installation->id = (uint64) DatumGetInt64(values[0]);
	memcpy(installation->secret, VARDATA_ANY(secret),
		   Min(VARSIZE_ANY_EXHDR(secret), sizeof(installation->secret)));
	for (size_t i = 0; i < lengthof(status_names); i++)
		if (strcmp(status, status_names[i]) == 0)
			installation->status = (InstallationStatus) i;
	installation->promised = DatumGetBool(values[3]);
	installation->system_identifier = (uint64) DatumGetInt64(values[4]);
	installation->database = DatumGetObjectId(values[5]);
	installation->timeline = (TimeLineID) DatumGetInt64(values[6]);
	installation->start_lsn = DatumGetLSN(values[7]);
	installation->applied_start_lsn = DatumGetLSN(values[8]);
	strlcpy(installation->slot, NameStr(*DatumGetName(values[9])), NAMEDATALEN);
	strlcpy(installation->default_slot, NameStr(*DatumGetName(values[10])), NAMEDATALEN);
	strlcpy(installation->transactional_id, TextDatumGetCString(values[11]), NAMEDATALEN);
	installation->take_over = DatumGetBool(values[12]);
}

bool
installation_read(Installation *installation)
{
	Oid oid = sql_own_table("installation");
	Relation table = OidIsValid(oid) ? try_table_open(oid, AccessShareLock) : NULL;
	SysScanDesc scan;
	HeapTuple tuple;

	if (!table)
		return false;
	scan = systable_beginscan(table, InvalidOid, false, NULL, 0, NULL);
	if ((tuple = systable_getnext(scan)))
	{
		TupleDesc descriptor = RelationGetDescr(table);
		Datum *values = palloc(sizeof(Datum) * descriptor->natts);

		heap_deform_tuple(tuple, descriptor, values, palloc(sizeof(bool) * descriptor->natts));
		unpack(values, installation);
	}
	else
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("table pglsn_kafka.installation is empty"),
				errhint("Drop the slot, then drop the extension and create it again."));
	systable_endscan(scan);
	table_close(table, NoLock);
	return true;
}

void
installation_write(const Installation *installation)
{
	char secret[2 * ENVELOPE_SECRET_SIZE + 1] = {0};

	hex_encode((const char *) installation->secret, ENVELOPE_SECRET_SIZE, secret);
	sql("LOCK pglsn_kafka.installation IN EXCLUSIVE MODE");
	sql("WITH old AS (DELETE FROM pglsn_kafka.installation) "
		"INSERT INTO pglsn_kafka.installation VALUES ($1::int8, decode($2, 'hex'), $3, $4::bool, "
		"$5::int8, $6::oid, $7::int8, $8::pg_lsn, $9::pg_lsn, $10, $11, $12, $13::bool)",
		psprintf(INT64_FORMAT, (int64) installation->id), secret,
		status_names[installation->status], BOOL_TEXT(installation->promised),
		psprintf(INT64_FORMAT, (int64) installation->system_identifier),
		OID_TEXT(installation->database), psprintf("%u", installation->timeline),
		LSN_TEXT(installation->start_lsn), LSN_TEXT(installation->applied_start_lsn),
		installation->slot, installation->default_slot, installation->transactional_id,
		BOOL_TEXT(installation->take_over));
}

void
installation_settle(Installation *installation)
{
	/* A copy made with TEMPLATE needs names of its own. After pg_upgrade they stay. */
	if (installation->database == InvalidOid ||
		(installation->database != MyDatabaseId &&
		 installation->system_identifier == GetSystemIdentifier()))
	{
		strlcpy(installation->default_slot, slot_default_name(get_database_name(MyDatabaseId)),
				NAMEDATALEN);
		snprintf(installation->transactional_id, NAMEDATALEN,
				 EXTENSION_NAME "." UINT64_FORMAT ".%u.%08x", GetSystemIdentifier(), MyDatabaseId,
				 (uint32) installation->id);
	}
	installation->system_identifier = GetSystemIdentifier();
	installation->database = MyDatabaseId;
	installation->timeline = compat_timeline();
}

bool
installation_lock(bool wait)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, ExtensionRelationId, InvalidOid, LOCK_SUBJECT);
	if (LockAcquire(&tag, ExclusiveLock, false, !wait) == LOCKACQUIRE_NOT_AVAIL)
		return false;
	AcceptInvalidationMessages();
	return true;
}

bool
installation_has_slot(const Installation *installation)
{
	SlotInfo slot;

	return installation->status != INSTALLATION_RESTORED &&
		   slot_inspect(installation->slot, &slot) && slot.database == MyDatabaseId &&
		   !slot.invalidated;
}
