/*
 * The server's own get_rel_...() functions each return one field, and some raise an error for a
 * relation that is gone. Following DDL meets such relations all the time.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "catalog/lookup.h"

#define MOST_SEARCHED_PAGES 4096

static void *
fields_of(HeapTuple tuple)
{
	return tuple ? GETSTRUCT(tuple) : NULL;
}

Form_pg_class
lookup_class(Oid relation)
{
	return fields_of(SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relation)));
}

Form_pg_attribute
lookup_column(Oid table, int number)
{
	return fields_of(SearchSysCacheCopyAttNum(table, (int16) number));
}

Form_pg_attribute
lookup_column_named(Oid table, const char *name)
{
	return fields_of(SearchSysCacheCopyAttName(table, name));
}

Oid
lookup_owner(Oid relation)
{
	Form_pg_class form = lookup_class(relation);

	return form ? form->relowner : InvalidOid;
}

char *
lookup_name(Oid relation)
{
	const char *name = get_rel_name(relation);
	const char *schema = get_namespace_name(get_rel_namespace(relation));

	return name && schema ? quote_qualified_identifier(schema, name) : psprintf("%u", relation);
}

List *
lookup_members(Oid table, LOCKMODE mode)
{
	return get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE
			   ? find_all_inheritors(table, mode, NULL)
			   : list_make1_oid(table);
}

bool
lookup_have_pages(const List *tables)
{
	bool filled = false;

	foreach_oid(table, tables)
		if (!filled && get_rel_relkind(table) == RELKIND_RELATION)
		{
			Relation relation = table_open(table, AccessShareLock);

			filled = RelationGetNumberOfBlocks(relation) > 0;
			table_close(relation, NoLock);
		}
	return filled;
}

bool
lookup_may_have_rows(Oid table)
{
	Relation relation;
	SysScanDesc scan;
	bool found;

	if (get_rel_relkind(table) != RELKIND_RELATION)
		return false;
	relation = table_open(table, AccessShareLock);
	found = relation->rd_rel->relam != HEAP_TABLE_AM_OID ||
			RelationGetNumberOfBlocks(relation) > MOST_SEARCHED_PAGES;
	if (!found)
	{
		scan = systable_beginscan(relation, InvalidOid, false, SnapshotSelf, 0, NULL);
		found = systable_getnext(scan) != NULL;
		systable_endscan(scan);
	}
	table_close(relation, NoLock);
	return found;
}

List *
lookup_rows(Oid catalog, Oid index, AttrNumber column, Oid value)
{
	Relation relation = table_open(catalog, AccessShareLock);
	List *rows = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value));
	scan = systable_beginscan(relation, index, true, NULL, 1, &key);
	while ((tuple = systable_getnext(scan)))
		rows = lappend(rows, heap_copytuple(tuple));
	systable_endscan(scan);
	table_close(relation, AccessShareLock);
	return rows;
}
