/*
 * Reads pg_index directly, since the relation cache would need a lock on the table.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_am.h"
#include "catalog/pg_class.h"
#include "catalog/pg_index.h"
#include "commands/defrem.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "catalog/lookup.h"
#include "catalog/unique_indexes.h"
#include "server/compat.h"

static void *
vector_of(HeapTuple index, AttrNumber number)
{
	bool is_null;

	return DatumGetPointer(SysCacheGetAttr(INDEXRELID, index, number, &is_null));
}

static bool
is_orderly(HeapTuple index, int at, const FormData_pg_attribute *column)
{
	Oid type = getBaseType(column->atttypid);

	return ((int2vector *) vector_of(index, Anum_pg_index_indoption))->values[at] == 0 &&
		   ((oidvector *) vector_of(index, Anum_pg_index_indcollation))->values[at] ==
			   column->attcollation &&
		   ((oidvector *) vector_of(index, Anum_pg_index_indclass))->values[at] ==
			   GetDefaultOpClass(type, BTREE_AM_OID) &&
		   (type < FirstGenbkiObjectId || type_is_enum(type));
}

/*
 * NULL unless the index is unique, valid, not partial, and on plain columns. A partitioned table's
 * index counts even while it is invalid, as it is until a dump has attached its partitions'
 * indexes.
 */
static UniqueIndex *
describe(HeapTuple tuple)
{
	const FormData_pg_index *form = (Form_pg_index) GETSTRUCT(tuple);
	UniqueIndex *found;

	if (!form->indisunique || !heap_attisnull(tuple, Anum_pg_index_indpred, NULL) ||
		(!form->indisvalid && get_rel_relkind(form->indrelid) != RELKIND_PARTITIONED_TABLE))
		return NULL;
	found = palloc(sizeof(UniqueIndex));
	*found = (UniqueIndex){.oid = form->indexrelid,
						   .is_primary = form->indisprimary,
						   .is_identity = form->indisreplident,
						   .is_immediate = form->indimmediate,
						   .has_no_nulls = true,
						   .has_equal_nulls = compat_has_equal_nulls(form),
						   .is_orderly = true};
	for (int i = 0; i < form->indnkeyatts; i++)
	{
		Form_pg_attribute column = lookup_column(form->indrelid, form->indkey.values[i]);

		if (!column)
			return NULL;
		found->columns = lappend(found->columns, NameStr(column->attname));
		found->has_no_nulls &= column->attnotnull;
		found->is_orderly &= is_orderly(tuple, i, column);
	}
	return found;
}

static int
compare(const ListCell *first, const ListCell *second)
{
	const UniqueIndex *a = lfirst(first), *b = lfirst(second);

	if (a->is_primary != b->is_primary)
		return b->is_primary - a->is_primary;
	if (a->is_identity != b->is_identity)
		return b->is_identity - a->is_identity;
	return (a->oid > b->oid) - (a->oid < b->oid);
}

List *
unique_indexes_of(Oid table)
{
	List *indexes = NIL;
	UniqueIndex *found;

	foreach_ptr(HeapTupleData, tuple,
				lookup_rows(IndexRelationId, IndexIndrelidIndexId, Anum_pg_index_indrelid, table))
		if ((found = describe(tuple)))
			indexes = lappend(indexes, found);
	list_sort(indexes, compare);
	return indexes;
}

Oid
unique_indexes_keyed_table(Oid index)
{
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));
	const FormData_pg_index *form = tuple ? (Form_pg_index) GETSTRUCT(tuple) : NULL;

	return form && (form->indisprimary || form->indisreplident) ? form->indrelid : InvalidOid;
}
