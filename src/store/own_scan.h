/*
 * Reads and deletes rows of the extension's tables as the server does with its catalogs.
 *
 * DDL is followed inside the application's transaction. A query there would take predicate locks,
 * and two SERIALIZABLE transactions that change unrelated tables would then conflict over ours.
 * These scans take none, and see all that is committed as well as this transaction's own changes.
 */
#ifndef PGLSN_STORE_OWN_SCAN_H
#define PGLSN_STORE_OWN_SCAN_H

#include "access/genam.h"

typedef struct OwnScan
{
	Relation table;
	SysScanDesc scan;
	HeapTuple row;
} OwnScan;

/* The rows whose leading columns, each an OID or a name, equal the keys. With no keys, all rows. */
extern OwnScan own_scan_begin(const char *table, int key_count, const Datum *keys);

/* The arguments `key_count` and `keys`, for a table whose key is one OID. */
#define BY_OID(oid) 1, ((const Datum[]){ObjectIdGetDatum(oid)})

/* False after the last row, which also ends the scan. */
extern bool own_scan_next(OwnScan *scan);
extern void own_scan_end(OwnScan *scan);

/* Of the present row. Columns count from 1, and a null is 0. */
extern Datum own_scan_value(const OwnScan *scan, int column);

/* The text of its jsonb column, or with 0 the whole row as JSON. NULL for a null. */
extern char *own_scan_json(const OwnScan *scan, int column);
extern void own_scan_delete(const OwnScan *scan);

/* A jsonb column, or with 0 the whole, of the last row with these keys. NULL if there is none. */
extern char *own_scan_find_json(const char *table, int key_count, const Datum *keys, int column);
extern void own_scan_delete_all(const char *table, int key_count, const Datum *keys);

/* Needs RowExclusiveLock. If another transaction has deleted the row first, that is as good. */
extern void own_scan_delete_row(Relation table, HeapTuple row);

/*
 * For a table whose key is the OID `source`: replaces that row by a JSON object of the other
 * columns, or with NULL removes it. The insert is a statement, and fires triggers.
 */
extern void own_scan_replace(const char *table, Oid source, const char *json);

#endif
