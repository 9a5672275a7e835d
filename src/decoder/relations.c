/*
 * A cache, by table, of what the plugin's options ask for. The plugin and the WAL filter both use
 * it, so they cannot disagree about a table.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "table/rules.h"
#include "decoder/relations.h"
#include "server/compat.h"
#include "server/packing.h"

/*
 * Renaming a parent or a schema does not invalidate the tables below it, so any invalidation
 * empties the whole cache. The callbacks outlive a decoding session and touch only this counter.
 */
static uint64 catalog_generation = 1;

static void
on_relation_change(Datum arg, Oid relation)
{
	catalog_generation++;
}

static void
on_catalog_change(Datum arg, int cache, uint32 hash)
{
	catalog_generation++;
}

uint64
relations_generation(void)
{
	return catalog_generation;
}

bool
relations_are_current(const Relations *relations)
{
	return relations->generation == catalog_generation;
}

void
relations_init(Relations *relations)
{
	static bool registered;

	relations->context = AllocSetContextCreate(CurrentMemoryContext, "pglsn_kafka relations",
											   ALLOCSET_DEFAULT_SIZES);
	if (registered)
		return;
	CacheRegisterRelcacheCallback(on_relation_change, 0);
	CacheRegisterSyscacheCallback(NAMESPACEOID, on_catalog_change, 0);
	CacheRegisterSyscacheCallback(TYPEOID, on_catalog_change, 0);
	registered = true;
}

/* The table and those above it. A partition that is half detached still gets its parent's rows. */
static List *
lineage_of(Oid table)
{
	List *lineage = list_make1_oid(table);

	while (get_rel_relispartition(table))
		lineage = lappend_oid(lineage, table = get_partition_parent(table, true));
	return lineage;
}

static bool
is_routed_column(const Relations *relations, const List *lineage, const char *name)
{
	foreach_ptr(TableColumn, column, relations->columns)
		if (list_member_oid(lineage, column->table) &&
			(!name || !column->name || strcmp(column->name, name) == 0))
			return true;
	return false;
}

static bool
is_taken_by_list(TableMatch match, TupleDesc descriptor)
{
	RowColumn *columns = palloc0(sizeof(RowColumn) * descriptor->natts);
	bool taken;

	for (int i = 0; i < descriptor->natts; i++)
		if (!TupleDescAttr(descriptor, i)->attisdropped)
			columns[i].name = NameStr(TupleDescAttr(descriptor, i)->attname);
	taken = rules_list_takes(match, columns, descriptor->natts);
	pfree(columns);
	return taken;
}

static void
describe(const Relations *relations, Relation relation, WantedRelation *entry)
{
	TupleDesc descriptor = RelationGetDescr(relation);
	List *lineage = lineage_of(entry->oid);
	TableMatch match = TABLE_MATCH_NONE;
	StringInfoData names;
	bool listed;

	initStringInfo(&names);
	foreach_oid(table, lineage)
	{
		char *schema = get_namespace_name(get_rel_namespace(table));
		char *name = get_rel_name(table);

		match = Max(match, rules_match(relations->patterns, schema, name));
		entry->changes |= list_member_oid(relations->captured, table);
		pack_uint32(&names, table);
		pack_bytes(&names, bytes_of(schema));
		pack_bytes(&names, bytes_of(name));
	}
	listed = is_taken_by_list(match, descriptor);
	entry->wanted = listed || is_routed_column(relations, lineage, NULL);
	if (!entry->wanted)
		return;

	entry->root = llast_oid(lineage);
	entry->descriptor = CreateTupleDescCopyConstr(descriptor);
	entry->columns = palloc(sizeof(WantedColumn) * descriptor->natts);
	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(descriptor, i);
		const char *name = NameStr(attribute->attname);
		WantedColumn *column = &entry->columns[entry->column_count];

		if (attribute->attisdropped || !((listed && rules_is_standard_column(name)) ||
										 is_routed_column(relations, lineage, name)))
			continue;
		column->number = attribute->attnum;
		printer_init(&column->printer, attribute->atttypid);
		entry->needs_catalog |= column->printer.needs_catalog;
		pack_bytes(&names, bytes_of(name));
		pack_uint32(&names, compat_is_virtual(attribute) ? VIRTUAL_COLUMN : column->printer.type);
		entry->column_count++;
	}
	initStringInfo(&entry->shape);
	pack_uint32(&entry->shape, list_length(lineage));
	pack_uint32(&entry->shape, entry->column_count);
	appendBinaryStringInfo(&entry->shape, names.data, names.len);
}

static HTAB *
create_cache(const Relations *relations, Size key_size, Size entry_size)
{
	HASHCTL control = {.keysize = key_size, .entrysize = entry_size, .hcxt = relations->context};

	return hash_create("pglsn_kafka relations", 32, &control,
					   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

WantedRelation *
relations_find(Relations *relations, Relation relation)
{
	Oid oid = RelationGetRelid(relation);
	WantedRelation *entry;
	bool found;

	if (!relations_are_current(relations))
	{
		MemoryContextReset(relations->context);
		relations->cache = create_cache(relations, sizeof(Oid), sizeof(WantedRelation));
		relations->files = create_cache(relations, sizeof(RelationFile), sizeof(ReplayedFile));
		relations->last_file = NULL;
		relations->generation = catalog_generation;
	}
	entry = hash_search(relations->cache, &oid, HASH_ENTER, &found);
	if (!found)
	{
		MemoryContext caller = MemoryContextSwitchTo(relations->context);

		*entry = (WantedRelation){.oid = oid};
		describe(relations, relation, entry);
		MemoryContextSwitchTo(caller);
	}
	return entry;
}

WantedRelation *
relations_find_file(Relations *relations, RelationFile file)
{
	const ReplayedFile *last = relations->last_file;

	Assert(relations->files);
	if (!last || last->file.number != file.number || last->file.tablespace != file.tablespace)
		last = relations->last_file = hash_search(relations->files, &file, HASH_FIND, NULL);
	return last ? last->table : NULL;
}

WantedRelation *
relations_find_replayed(Relations *relations, Relation relation, RelationFile file)
{
	WantedRelation *table =
		relations_are_current(relations) ? relations_find_file(relations, file) : NULL;

	if (!table || table->oid != RelationGetRelid(relation))
	{
		table = relations_find(relations, relation);
		((ReplayedFile *) hash_search(relations->files, &file, HASH_ENTER, NULL))->table = table;
	}
	return table;
}
