#include "postgres.h"

#include "access/transam.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "catalog/rules.h"
#include "common/json_scan.h"
#include "route/mapping.h"
#include "route/router.h"

#define SOURCES_NAME "sources"
#define MAX_DEPTH 1000

static const char *const sources_columns[] = {"relid", "version", "description"};

typedef struct Source
{
	Oid table;
	int64 version;
	Description *description; /* NULL once dropped */
	MemoryContext context;
} Source;

/* A materialized view that is being filled. It lives in its source's context. */
typedef struct View
{
	Source source;
	struct View *next;
} View;

/* See StoredChange. */
typedef struct Repair
{
	int64 after;
	int64 version;
	Description *description;
} Repair;

struct Router
{
	MemoryContext context;
	const char *table_list;
	List *patterns;
	Oid sources_table;
	const RouterCatalog *catalog;
	HTAB *sources;
	List *repairs;
	View *views;
	uint64 generation; /* grows with each change, which outdates all bindings */
};

typedef struct Binding
{
	MemoryContext context;
	uint64 generation;
	Routed kind;
	Mapping *mapping;
} Binding;

Router *
router_create(const char *table_list, Oid sources_table, const RouterCatalog *catalog)
{
	Router *router = palloc0(sizeof(Router));
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(Source), .hcxt = CurrentMemoryContext};

	router->context = CurrentMemoryContext;
	router->table_list = pstrdup(table_list);
	router->patterns = table_list_parse(table_list);
	router->sources_table = sources_table;
	router->catalog = catalog;
	router->sources = hash_create("sources", 32, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return router;
}

static Source
parse_source(const Router *router, const SourceChange *change)
{
	Source source = {.table = change->table, .version = change->version};

	if (change->description)
	{
		MemoryContext caller;

		source.context = AllocSetContextCreate(router->context, "source", ALLOCSET_SMALL_SIZES);
		caller = MemoryContextSwitchTo(source.context);
		source.description = description_parse(change->table, change->description);
		MemoryContextSwitchTo(caller);
	}
	return source;
}

/* Returns whether it was being filled. */
static bool
end_view(Router *router, Oid oid)
{
	for (View **link = &router->views; *link; link = &(*link)->next)
	{
		View *view = *link;

		if (view->source.table != oid)
			continue;
		*link = view->next;
		MemoryContextDelete(view->source.context);
		router->generation++;
		return true;
	}
	return false;
}

static void
begin_view(Router *router, const Source *source)
{
	MemoryContext caller = MemoryContextSwitchTo(source->context);
	View *view = palloc(sizeof(View));

	*view = (View){*source, router->views};
	router->views = view;
	router->generation++;
	MemoryContextSwitchTo(caller);
}

bool
router_learn(Router *router, const SourceChange *change)
{
	bool known;
	Source *source;
	Source learnt;

	/* That row is no table's; finish_update() says what it is for. */
	if (!OidIsValid(change->table))
		return false;

	/* A view's versions are not compared, since a transaction may be read again from its start. */
	if (end_view(router, change->table) && !change->description)
		return false;
	learnt = parse_source(router, change);
	if (learnt.description && learnt.description->is_view)
	{
		begin_view(router, &learnt);
		return false;
	}
	source = hash_search(router->sources, &change->table, HASH_ENTER, &known);
	if (known && source->version >= change->version)
	{
		if (learnt.context)
			MemoryContextDelete(learnt.context);
		return false;
	}
	if (known && source->context)
		MemoryContextDelete(source->context);
	*source = learnt;
	router->generation++;
	return true;
}

static void
learn_repair(Router *router, const SourceChange *change, int64 after)
{
	MemoryContext caller = MemoryContextSwitchTo(router->context);
	Repair *repair = palloc(sizeof(Repair));

	*repair =
		(Repair){after, change->version, description_parse(change->table, change->description)};
	router->repairs = lappend(router->repairs, repair);
	MemoryContextSwitchTo(caller);
}

void
router_learn_all(Router *router, const List *changes)
{
	ListCell *cell;

	foreach(cell, changes)
	{
		const StoredChange *stored = lfirst(cell);

		if (stored->is_repair)
			learn_repair(router, &stored->change, stored->after);
		else
			router_learn(router, &stored->change);
	}

	/* Version 0.1.0 stores a view like any table, but between transactions none is being filled. */
	while (router->views)
		end_view(router, router->views->source.table);
}

static Description *
find_by_oid(const Router *router, Oid table)
{
	Source *source = hash_search(router->sources, &table, HASH_FIND, NULL);

	return source ? source->description : NULL;
}

static Description *
find_by_name(const Router *router, const TableName *name)
{
	const Source *best = NULL;
	const Source *source;
	HASH_SEQ_STATUS scan;

	hash_seq_init(&scan, router->sources);
	while ((source = hash_seq_search(&scan)))
		if (source->description && strcmp(source->description->table.name, name->name) == 0 &&
			strcmp(source->description->table.schema, name->schema) == 0 &&
			(!best || source->version > best->version))
			best = source;
	return best ? best->description : NULL;
}

static List *
known_lineage(const Router *router, Description *table)
{
	List *lineage = NIL;

	for (; table && list_length(lineage) < MAX_DEPTH; table = find_by_oid(router, table->parent))
		lineage = lappend(lineage, table);
	return lineage;
}

/* A decoder that gives OIDs has read the lineage from the catalog, and only routes are missing. */
static List *
lineage_of(const Router *router, const RowShape *shape)
{
	List *lineage = NIL;

	if (!OidIsValid(shape->lineage->oid) &&
		(lineage = known_lineage(router, find_by_name(router, shape->lineage))))
		return lineage;
	for (int i = 0; i < shape->depth; i++)
	{
		const Description *known = find_by_oid(router, shape->lineage[i].oid);
		Description *link = palloc0(sizeof(Description));

		link->table = shape->lineage[i];
		link->route = known ? known->route : NULL;
		lineage = lappend(lineage, link);
	}
	return lineage;
}

/* The repair that may already hold for the table with this OID or name, or both; or NULL. */
static Description *
find_repair(const Router *router, const TableName *wanted)
{
	ListCell *cell;

	foreach(cell, router->repairs)
	{
		const Repair *repair = lfirst(cell);
		const TableName *name = &repair->description->table;
		const Source *source = hash_search(router->sources, &name->oid, HASH_FIND, NULL);
		int64 version = source ? source->version : 0;

		if (version >= repair->after && version < repair->version &&
			(!OidIsValid(wanted->oid) || wanted->oid == name->oid) &&
			(!wanted->name ||
			 (strcmp(wanted->name, name->name) == 0 && strcmp(wanted->schema, name->schema) == 0)))
			return repair->description;
	}
	return NULL;
}

/* The lineage as it would be after the DDL that went unnoticed. */
static List *
repaired_lineage(const Router *router, const RowShape *shape, const List *recorded)
{
	Description *table = find_repair(router, shape->lineage);
	List *lineage = NIL;

	if (OidIsValid(shape->lineage->oid))
	{
		for (int i = 0; i < shape->depth; i++)
			lineage = lappend(lineage, (table = find_repair(router, &shape->lineage[i]))
										   ? table
										   : list_nth(recorded, i));
		return lineage;
	}
	for (table = table ? table : linitial(recorded); table && list_length(lineage) < MAX_DEPTH;)
	{
		TableName parent = {.oid = table->parent};

		lineage = lappend(lineage, table);
		if (!OidIsValid(parent.oid))
			break;
		if (!(table = find_repair(router, &parent)))
			table = find_by_oid(router, parent.oid);
	}
	return lineage;
}

/* How many of the row's columns the route reads; 0 if there is no route, or the row lacks one. */
static int
fit_of(const Router *router, const RowShape *shape, const List *lineage)
{
	Route *route = rules_resolve(lineage, router->patterns, shape->columns, shape->column_count);
	List *references = route ? route_references(route) : NIL;
	ListCell *cell;

	foreach(cell, references)
		if (columns_find(shape->columns, shape->column_count, *(char **) lfirst(cell)) < 0)
			return 0;
	return list_length(references);
}

/* Only a row's own names tell whether it was written before DDL that went unnoticed, or after. */
static List *
best_lineage(const Router *router, const RowShape *shape)
{
	List *recorded = lineage_of(router, shape);
	List *repaired = router->repairs ? repaired_lineage(router, shape, recorded) : NIL;

	return repaired && fit_of(router, shape, repaired) > fit_of(router, shape, recorded) ? repaired
																						 : recorded;
}

/* A domain may have been dropped since the row was written; the description remembers its base. */
static RowColumn *
base_columns(const Router *router, const RowShape *shape, const Description *table)
{
	RowColumn *columns = palloc(sizeof(RowColumn) * shape->column_count);

	for (int i = 0; i < shape->column_count; i++)
	{
		const RowColumn *recorded = description_column(table, shape->columns[i].name);

		columns[i] = shape->columns[i];
		if (recorded && recorded->type == VIRTUAL_COLUMN)
			columns[i].type = VIRTUAL_COLUMN;
		else if (columns[i].type >= FirstGenbkiObjectId)
		{
			Oid base = router->catalog->base_type(columns[i].type);

			if (OidIsValid(base) || recorded)
				columns[i].type = OidIsValid(base) ? base : recorded->type;
		}
	}
	return columns;
}

bool
router_is_own(const RowShape *shape)
{
	return strcmp(shape->lineage->schema, EXTENSION_NAME) == 0 &&
		   strcmp(shape->lineage->name, SOURCES_NAME) == 0 &&
		   shape->column_count >= (int) lengthof(sources_columns);
}

/* Without an OID to go by, a name that a table is recorded under too counts as the table's. */
static bool
is_view_under_wildcard(const Router *router, const TableName *name)
{
	for (const View *each = router->views; each; each = each->next)
	{
		const TableName *view = &each->source.description->table;

		if (OidIsValid(name->oid)
				? name->oid == view->oid
				: strcmp(name->name, view->name) == 0 && strcmp(name->schema, view->schema) == 0 &&
					  !find_by_name(router, name))
			return rules_skips_view(router->patterns, name);
	}
	return false;
}

static void
bind_shape(const Router *router, RowShape *shape)
{
	MemoryContext context = AllocSetContextCreate(shape->context, "binding", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Binding *binding = palloc0(sizeof(Binding));

	binding->context = context;
	binding->generation = router->generation;
	if (router_is_own(shape))
		binding->kind = ROUTED_SOURCE_CHANGE;
	else
	{
		List *lineage = best_lineage(router, shape);
		RowColumn *columns = base_columns(router, shape, linitial(lineage));
		Route *route = rules_resolve(lineage, router->patterns, columns, shape->column_count);

		if (route && !is_view_under_wildcard(router, shape->lineage))
		{
			binding->kind = ROUTED_RECORD;
			binding->mapping = mapping_create(route, shape, columns);
		}
	}
	MemoryContextSwitchTo(caller);
	if (shape->binding)
		MemoryContextDelete(shape->binding->context);
	shape->binding = binding;
}

Routed
router_route(Router *router, Row *row, Record *record, SourceChange *change)
{
	RowShape *shape = row->shape;

	Assert(shape->depth > 0);
	if (!shape->binding || shape->binding->generation != router->generation)
		bind_shape(router, shape);
	if (shape->binding->kind == ROUTED_RECORD)
		mapping_apply(shape->binding->mapping, row, record);
	else if (shape->binding->kind == ROUTED_SOURCE_CHANGE)
	{
		Bytes description = row->values[2];

		change->table = (Oid) json_digits(row->values[0], 10);
		change->version = (int64) json_digits(row->values[1], 10);
		change->description =
			description.data ? pnstrdup(description.data, description.length) : NULL;
	}
	return shape->binding->kind;
}

List *
router_relayed_tables(const Router *router)
{
	List *tables = NIL;
	HASH_SEQ_STATUS scan;
	const Source *source;

	hash_seq_init(&scan, router->sources);
	while ((source = hash_seq_search(&scan)))
	{
		Description *table = source->description;

		if (table && rules_resolve(known_lineage(router, table), router->patterns, table->columns,
								   table->column_count))
			tables = lappend(tables, table);
	}
	return tables;
}

static void
want_name(Interest *interest, char *schema, char *name)
{
	TableName *table = palloc(sizeof(TableName));

	*table = (TableName){InvalidOid, schema, name};
	interest->names = lappend(interest->names, table);
}

static void
want_column(Interest *interest, Oid table, const char *name)
{
	TableColumn *column = palloc(sizeof(TableColumn));

	*column = (TableColumn){table, pstrdup(name)};
	interest->columns = lappend(interest->columns, column);
}

static void
want_table(const Router *router, Interest *interest, const Description *table)
{
	ListCell *cell;

	foreach(cell, table->route ? route_references(table->route) : NIL)
		want_column(interest, table->table.oid, *(char **) lfirst(cell));
	if (table->route && table->route->stand_in)
		want_column(interest, table->table.oid, table->route->stand_in);
	if (!rules_match(router->patterns, table->table.schema, table->table.name))
		want_name(interest, table->table.schema, table->table.name);
}

void
router_add_interest(const Router *router, Interest *interest)
{
	ListCell *cell;

	interest->table_list = router->table_list;
	want_name(interest, EXTENSION_NAME, SOURCES_NAME);
	for (size_t i = 0; i < lengthof(sources_columns); i++)
		want_column(interest, router->sources_table, sources_columns[i]);
	foreach(cell, router->patterns)
		want_name(interest, ((TablePattern *) lfirst(cell))->schema,
				  ((TablePattern *) lfirst(cell))->table);

	foreach(cell, router_relayed_tables(router))
		want_table(router, interest, lfirst(cell));
	foreach(cell, router->repairs)
		want_table(router, interest, ((Repair *) lfirst(cell))->description);
}
