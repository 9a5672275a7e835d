/*
 * A route is stored under its table's OID. A vacant route is stored under a name that no routed
 * table has now, and waits for the next table of that name. Both are read with store/own_scan.h,
 * since this runs in the application's DDL.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "utils/builtins.h"

#include "store/own_scan.h"
#include "store/routes.h"
#include "server/sql.h"

#define VACANT_ROUTE 3
#define VACANT_LEFT_BY 4

#define NAME_KEYS(table)                                                                           \
	((Datum[]){DirectFunctionCall1(namein, CStringGetDatum((table)->schema)),                      \
			   DirectFunctionCall1(namein, CStringGetDatum((table)->name))})

Route *
routes_read(Oid table)
{
	const char *json = own_scan_find_json("routes", BY_OID(table), 0);

	return json ? route_parse(json) : NULL;
}

void
routes_store(Oid table, const Route *route)
{
	own_scan_replace("routes", table, route ? route_print(route) : NULL);
}

Route *
routes_read_vacant(const TableName *name)
{
	const char *json = own_scan_find_json("vacant_routes", 2, NAME_KEYS(name), VACANT_ROUTE);

	return json ? route_parse(json) : NULL;
}

Vacancy
routes_read_vacancy(const TableName *name)
{
	OwnScan scan = own_scan_begin("vacant_routes", 2, NAME_KEYS(name));
	Vacancy vacancy = {0};

	while (own_scan_next(&scan))
		vacancy = (Vacancy){
			DatumGetObjectId(own_scan_value(&scan, VACANT_LEFT_BY)),
			TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(scan.row->t_data))};
	return vacancy;
}

void
routes_vacate(const TableName *name, const Route *route)
{
	routes_remove_vacant(name);
	sql("INSERT INTO pglsn_kafka.vacant_routes VALUES ($1, $2, $3::jsonb, $4::oid)", name->schema,
		name->name, route_print(route), OidIsValid(name->oid) ? OID_TEXT(name->oid) : NULL);
}

void
routes_remove_vacant(const TableName *name)
{
	own_scan_delete_all("vacant_routes", 2, NAME_KEYS(name));
}

void
routes_note_dropped(Oid table)
{
	OwnScan scan = own_scan_begin("vacant_routes", 0, NULL);
	List *names = NIL;

	while (own_scan_next(&scan))
		if (DatumGetObjectId(own_scan_value(&scan, VACANT_LEFT_BY)) == table)
		{
			TableName *name = palloc0(sizeof(TableName));

			name->schema = pstrdup(NameStr(*DatumGetName(own_scan_value(&scan, 1))));
			name->name = pstrdup(NameStr(*DatumGetName(own_scan_value(&scan, 2))));
			names = lappend(names, name);
		}
	foreach_ptr(const TableName, name, names)
	{
		const Route *route = routes_read_vacant(name);

		if (route)
			routes_vacate(name, route);
	}
}
