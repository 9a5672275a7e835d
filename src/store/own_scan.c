/*
 * The scans use SnapshotSelf and the table's primary key. Deletes go straight to the heap, and fire
 * no trigger.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "store/own_scan.h"
#include "server/sql.h"

OwnScan
own_scan_begin(const char *table, int key_count, const Datum *keys)
{
	OwnScan scan = {.table = table_open(sql_own_table(table), AccessShareLock)};
	ScanKey entries = palloc(sizeof(ScanKeyData) * key_count);

	for (int i = 0; i < key_count; i++)
		ScanKeyInit(&entries[i], (AttrNumber) (i + 1), BTEqualStrategyNumber,
					TupleDescAttr(scan.table->rd_att, i)->atttypid == NAMEOID ? F_NAMEEQ : F_OIDEQ,
					keys[i]);
	list_free(RelationGetIndexList(scan.table)); /* sets rd_pkindex */
	scan.scan = systable_beginscan(scan.table, scan.table->rd_pkindex,
								   key_count > 0 && OidIsValid(scan.table->rd_pkindex),
								   SnapshotSelf, key_count, entries);
	return scan;
}

void
own_scan_end(OwnScan *scan)
{
	systable_endscan(scan->scan);
	table_close(scan->table, NoLock);
}

bool
own_scan_next(OwnScan *scan)
{
	if ((scan->row = systable_getnext(scan->scan)))
		return true;
	own_scan_end(scan);
	return false;
}

Datum
own_scan_value(const OwnScan *scan, int column)
{
	bool is_null;
	Datum value = heap_getattr(scan->row, column, scan->table->rd_att, &is_null);

	return is_null ? (Datum) 0 : value;
}

char *
own_scan_json(const OwnScan *scan, int column)
{
	Datum value;

	if (column == 0)
		return TextDatumGetCString(DirectFunctionCall1(
			row_to_json, heap_copy_tuple_as_datum(scan->row, scan->table->rd_att)));
	value = own_scan_value(scan, column);
	return value ? DatumGetCString(DirectFunctionCall1(jsonb_out, value)) : NULL;
}

void
own_scan_delete_row(Relation table, HeapTuple row)
{
	TM_FailureData failure;

	(void) heap_delete(table, &row->t_self, GetCurrentCommandId(true), InvalidSnapshot, true,
					   &failure, false);
}

void
own_scan_delete(const OwnScan *scan)
{
	LockRelationOid(RelationGetRelid(scan->table), RowExclusiveLock);
	CommandCounterIncrement();
	own_scan_delete_row(scan->table, scan->row);
	CommandCounterIncrement();
}

char *
own_scan_find_json(const char *table, int key_count, const Datum *keys, int column)
{
	OwnScan scan = own_scan_begin(table, key_count, keys);
	char *json = NULL;

	while (own_scan_next(&scan))
		json = own_scan_json(&scan, column);
	return json;
}

void
own_scan_delete_all(const char *table, int key_count, const Datum *keys)
{
	OwnScan scan = own_scan_begin(table, key_count, keys);

	while (own_scan_next(&scan))
		own_scan_delete(&scan);
}

void
own_scan_replace(const char *table, Oid source, const char *json)
{
	own_scan_delete_all(table, BY_OID(source));
	if (json)
		sql(psprintf("INSERT INTO pglsn_kafka.%s SELECT * FROM jsonb_populate_record("
					 "NULL::pglsn_kafka.%s, $2::jsonb || jsonb_build_object('source', $1))",
					 table, table),
			OID_TEXT(source), json);
}
