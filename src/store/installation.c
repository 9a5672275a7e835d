/*
 * Reads and writes the row through the heap, without SQL: send() reads it in the application's
 * transaction, on any version of the schema.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_extension.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/pg_lsn.h"
#include "utils/rel.h"

#include "store/installation.h"
#include "store/own_scan.h"
#include "common/version.h"
#include "server/compat.h"
#include "server/slot.h"
#include "server/sql.h"
#include "server/problem.h"

#define LOCK_SUBJECT 0x706b

static const char *const status_names[] = {"new", "restored", "adopted", "active", "dropped"};

/* The table's columns, in order. Schema 0.1.0 ends before COLUMN_UPDATED_LSN. */
enum
{
	COLUMN_ID,
	COLUMN_SECRET,
	COLUMN_STATUS,
	COLUMN_PROMISED,
	COLUMN_SYSTEM_IDENTIFIER,
	COLUMN_DATABASE,
	COLUMN_TIMELINE,
	COLUMN_START_LSN,
	COLUMN_APPLIED_START_LSN,
	COLUMN_SLOT,
	COLUMN_DEFAULT_SLOT,
	COLUMN_TRANSACTIONAL_ID,
	COLUMN_TAKE_OVER,
	COLUMN_UPDATED_LSN,
	COLUMN_UNNOTICED_DDL,
	COLUMN_LAST_SETTINGS
};

static void
unpack(const Datum *values, int count, Installation *installation)
{
	bytea *secret = DatumGetByteaPP(values[COLUMN_SECRET]);
	const char *status = TextDatumGetCString(values[COLUMN_STATUS]);

	memset(installation, 0, sizeof(Installation));
	installation->id = (uint64) DatumGetInt64(values[COLUMN_ID]);
	if ((installation->has_secret = VARSIZE_ANY_EXHDR(secret) == INSTALLATION_SECRET_SIZE))
		memcpy(installation->secret, VARDATA_ANY(secret), INSTALLATION_SECRET_SIZE);
	for (size_t i = 0; i < lengthof(status_names); i++)
		if (strcmp(status, status_names[i]) == 0)
			installation->status = (InstallationStatus) i;
	installation->promised = DatumGetBool(values[COLUMN_PROMISED]);
	installation->system_identifier = (uint64) DatumGetInt64(values[COLUMN_SYSTEM_IDENTIFIER]);
	installation->database = DatumGetObjectId(values[COLUMN_DATABASE]);
	installation->timeline = (TimeLineID) DatumGetInt64(values[COLUMN_TIMELINE]);
	installation->start_lsn = DatumGetLSN(values[COLUMN_START_LSN]);
	installation->applied_start_lsn = DatumGetLSN(values[COLUMN_APPLIED_START_LSN]);
	strlcpy(installation->slot, NameStr(*DatumGetName(values[COLUMN_SLOT])), NAMEDATALEN);
	strlcpy(installation->default_slot, NameStr(*DatumGetName(values[COLUMN_DEFAULT_SLOT])),
			NAMEDATALEN);
	strlcpy(installation->transactional_id, TextDatumGetCString(values[COLUMN_TRANSACTIONAL_ID]),
			NAMEDATALEN);
	installation->take_over = DatumGetBool(values[COLUMN_TAKE_OVER]);
	if (count > COLUMN_UPDATED_LSN)
		installation->updated_lsn = DatumGetLSN(values[COLUMN_UPDATED_LSN]);
}

static void
pack(const Installation *installation, Datum *values)
{
	values[COLUMN_ID] = Int64GetDatum((int64) installation->id);
	values[COLUMN_STATUS] = CStringGetTextDatum(status_names[installation->status]);
	values[COLUMN_PROMISED] = BoolGetDatum(installation->promised);
	values[COLUMN_SYSTEM_IDENTIFIER] = Int64GetDatum((int64) installation->system_identifier);
	values[COLUMN_DATABASE] = ObjectIdGetDatum(installation->database);
	values[COLUMN_TIMELINE] = Int64GetDatum(installation->timeline);
	values[COLUMN_START_LSN] = LSNGetDatum(installation->start_lsn);
	values[COLUMN_APPLIED_START_LSN] = LSNGetDatum(installation->applied_start_lsn);
	values[COLUMN_SLOT] = DirectFunctionCall1(namein, CStringGetDatum(installation->slot));
	values[COLUMN_DEFAULT_SLOT] =
		DirectFunctionCall1(namein, CStringGetDatum(installation->default_slot));
	values[COLUMN_TRANSACTIONAL_ID] = CStringGetTextDatum(installation->transactional_id);
	values[COLUMN_TAKE_OVER] = BoolGetDatum(installation->take_over);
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
		unpack(values, descriptor->natts, installation);
	}
	else
		problem_raise_hint(PROBLEM(INSTALLATION_EMPTY),
						   "Drop the slot, then drop the extension and create it again.");
	systable_endscan(scan);
	table_close(table, NoLock);
	return true;
}

/* Writes the row anew: with these columns of the installation, or without one, with that text. */
static void
replace_row(const Installation *installation, int column, const char *text)
{
	Relation table = table_open(sql_own_table("installation"), ExclusiveLock);
	TupleDesc descriptor = RelationGetDescr(table);
	SysScanDesc scan = systable_beginscan(table, InvalidOid, false, NULL, 0, NULL);
	HeapTuple old = systable_getnext(scan);
	Datum *values = palloc0(sizeof(Datum) * descriptor->natts);
	bool *nulls = palloc0(sizeof(bool) * descriptor->natts);

	values[COLUMN_SECRET] = CStringGetTextDatum("");
	for (int i = COLUMN_UNNOTICED_DDL; i < descriptor->natts; i++)
		nulls[i] = true;
	if (old)
		heap_deform_tuple(heap_copytuple(old), descriptor, values, nulls);
	for (; old; old = systable_getnext(scan))
		simple_heap_delete(table, &old->t_self);
	systable_endscan(scan);

	if (installation)
		pack(installation, values);
	else if (!(nulls[column] = !text))
		values[column] = CStringGetTextDatum(text);

	/* With no replica identity, the delete leaves nothing to decode either. */
	heap_insert(table, heap_form_tuple(descriptor, values, nulls), GetCurrentCommandId(true),
				HEAP_INSERT_NO_LOGICAL, NULL);
	table_close(table, NoLock);
	CommandCounterIncrement();
}

void
installation_write(const Installation *installation)
{
	replace_row(installation, 0, NULL);
}

static const char *
read_text(int column)
{
	const char *note = NULL;

	for (OwnScan scan = own_scan_begin("installation", 0, NULL); own_scan_next(&scan);)
	{
		Datum value = own_scan_value(&scan, column + 1);

		note = value ? TextDatumGetCString(value) : NULL;
	}
	return note;
}

const char *
installation_read_unnoticed(void)
{
	return read_text(COLUMN_UNNOTICED_DDL);
}

void
installation_write_unnoticed(const char *problem)
{
	replace_row(NULL, COLUMN_UNNOTICED_DDL, problem);
}

const char *
installation_read_settings(void)
{
	return read_text(COLUMN_LAST_SETTINGS);
}

void
installation_write_settings(const char *json)
{
	replace_row(NULL, COLUMN_LAST_SETTINGS, json);
}

void
installation_settle(Installation *installation)
{
	/*
	 * A database that was copied with TEMPLATE shares a cluster with its original, so it needs a
	 * slot name and a transactional id of its own. After pg_upgrade, which changes the cluster,
	 * they stay.
	 */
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
