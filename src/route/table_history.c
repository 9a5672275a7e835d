#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "table/rules.h"
#include "route/table_history.h"

#define MAX_DEPTH 1000

typedef struct Source
{
	Oid table;
	int64 version;
	Description *description; /* NULL once dropped */
	MemoryContext context;
} Source;

/* A materialized view that is being filled. It lives in its source's context. */
typedef struct Matview
{
	Source source;
	struct Matview *next;
} Matview;

/* See StoredChange. */
typedef struct Repair
{
	int64 after;
	int64 version;
	Description *description;
} Repair;

struct TableHistory
{
	MemoryContext context;
	const List *patterns;
	HTAB *sources;
	List *views; /* the OIDs of the sources that are views */
	List *repairs;
	const List *once_listed; /* of Description, as at present */
	Matview *matviews;
	uint64 generation;
};

TableHistory *
table_history_create(const List *patterns)
{
	TableHistory *history = palloc0(sizeof(TableHistory));
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(Source), .hcxt = CurrentMemoryContext};

	history->context = CurrentMemoryContext;
	history->patterns = patterns;
	history->sources = hash_create("sources", 32, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return history;
}

uint64
table_history_generation(const TableHistory *history)
{
	return history->generation;
}

void
table_history_start_generation(TableHistory *history)
{
	history->generation++;
}

void
table_history_expect_renames(TableHistory *history, const List *tables)
{
	history->once_listed = tables;
}

/* Gives a table the list's route if the list has lost the name that the table was to leave. */
static void
keep_listed(const TableHistory *history, Description *table)
{
	ListCell *cell;

	foreach(cell, table->route || table->listed_as ? NIL : history->once_listed)
	{
		const Description *later = lfirst(cell);

		if (later->table.oid != table->table.oid ||
			strcmp(later->listed_as, description_name(table)) != 0 ||
			rules_is_listed(table, history->patterns) ||
			rules_missing_column(table->columns, table->column_count))
			continue;
		table->route = route_standard(table->columns, table->column_count);

		/* A table's automatic route would keep its listed views from being relayed. */
		table->route->automatic = table->query != NULL;
	}
}

static Source
parse_source(const TableHistory *history, const SourceChange *change)
{
	Source source = {.table = change->table, .version = change->version};

	if (change->description)
	{
		MemoryContext caller;

		source.context = AllocSetContextCreate(history->context, "source", ALLOCSET_SMALL_SIZES);
		caller = MemoryContextSwitchTo(source.context);
		source.description = description_parse(change->table, change->description);
		keep_listed(history, source.description);
		MemoryContextSwitchTo(caller);
	}
	return source;
}

/* Returns whether it was being filled. */
static bool
end_matview(TableHistory *history, Oid oid)
{
	for (Matview **link = &history->matviews; *link; link = &(*link)->next)
	{
		Matview *view = *link;

		if (view->source.table != oid)
			continue;
		*link = view->next;
		MemoryContextDelete(view->source.context);
		history->generation++;
		return true;
	}
	return false;
}

static void
begin_matview(TableHistory *history, const Source *source)
{
	MemoryContext caller = MemoryContextSwitchTo(source->context);
	Matview *view = palloc(sizeof(Matview));

	*view = (Matview){*source, history->matviews};
	history->matviews = view;
	history->generation++;
	MemoryContextSwitchTo(caller);
}

bool
table_history_learn(TableHistory *history, const SourceChange *change)
{
	bool found;
	Source *source;
	Source learnt;

	/* That row is no table's; finish_update() says what it is for. */
	if (!OidIsValid(change->table))
		return false;

	/* A view's versions are not compared, since a transaction may be read again from its start. */
	if (end_matview(history, change->table) && !change->description)
		return false;
	learnt = parse_source(history, change);
	if (learnt.description && learnt.description->is_matview)
	{
		begin_matview(history, &learnt);
		return false;
	}
	source = hash_search(history->sources, &change->table, HASH_ENTER, &found);
	if (found && source->version >= change->version)
	{
		if (learnt.context)
			MemoryContextDelete(learnt.context);
		return false;
	}
	if (found && source->context)
		MemoryContextDelete(source->context);
	*source = learnt;
	if (learnt.description && learnt.description->query)
	{
		MemoryContext caller = MemoryContextSwitchTo(history->context);

		history->views = list_append_unique_oid(history->views, change->table);
		MemoryContextSwitchTo(caller);
	}
	else
		history->views = list_delete_oid(history->views, change->table);
	history->generation++;
	return true;
}

static void
learn_repair(TableHistory *history, const SourceChange *change, int64 after)
{
	MemoryContext caller = MemoryContextSwitchTo(history->context);
	Repair *repair = palloc(sizeof(Repair));

	*repair =
		(Repair){after, change->version, description_parse(change->table, change->description)};
	history->repairs = lappend(history->repairs, repair);
	MemoryContextSwitchTo(caller);
}

void
table_history_learn_all(TableHistory *history, const List *changes)
{
	ListCell *cell;

	foreach(cell, changes)
	{
		const StoredChange *stored = lfirst(cell);

		if (stored->is_repair)
			learn_repair(history, &stored->change, stored->after);
		else
			table_history_learn(history, &stored->change);
	}

	/* Version 0.1.0 stores a view like any table, but between transactions none is being filled. */
	while (history->matviews)
		end_matview(history, history->matviews->source.table);
}

static Description *
find_by_oid(const TableHistory *history, Oid table)
{
	Source *source = hash_search(history->sources, &table, HASH_FIND, NULL);

	return source ? source->description : NULL;
}

static Description *
find_by_name(const TableHistory *history, const TableName *name)
{
	const Source *best = NULL;
	const Source *source;
	HASH_SEQ_STATUS scan;

	hash_seq_init(&scan, history->sources);
	while ((source = hash_seq_search(&scan)))
		if (source->description && !source->description->query &&
			strcmp(source->description->table.name, name->name) == 0 &&
			strcmp(source->description->table.schema, name->schema) == 0 &&
			(!best || source->version > best->version))
			best = source;
	return best ? best->description : NULL;
}

List *
table_history_lineage(const TableHistory *history, Oid oid)
{
	List *lineage = NIL;

	for (Description *table = find_by_oid(history, oid); table && list_length(lineage) < MAX_DEPTH;
		 table = find_by_oid(history, table->parent))
		lineage = lappend(lineage, table);
	return lineage;
}

/* A decoder that gives OIDs has read the lineage from the catalog, and only how it is sent is
 * missing. */
static List *
lineage_of(const TableHistory *history, const RowShape *shape)
{
	const Description *named =
		OidIsValid(shape->lineage->oid) ? NULL : find_by_name(history, shape->lineage);
	List *lineage = NIL;

	if (named)
		return table_history_lineage(history, named->table.oid);
	for (int i = 0; i < shape->depth; i++)
	{
		const Description *found = find_by_oid(history, shape->lineage[i].oid);
		Description *link = palloc0(sizeof(Description));

		if (found && found->is_captured)
			*link = *found;
		link->table = shape->lineage[i];
		link->route = found ? found->route : NULL;
		lineage = lappend(lineage, link);
	}
	return lineage;
}

/* The repair that may already hold for the table with this OID or name, or both; or NULL. */
static Description *
find_repair(const TableHistory *history, const TableName *wanted)
{
	ListCell *cell;

	foreach(cell, history->repairs)
	{
		const Repair *repair = lfirst(cell);
		const TableName *name = &repair->description->table;
		const Source *source = hash_search(history->sources, &name->oid, HASH_FIND, NULL);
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
repaired_lineage(const TableHistory *history, const RowShape *shape, const List *recorded)
{
	Description *table = find_repair(history, shape->lineage);
	List *lineage = NIL;

	if (OidIsValid(shape->lineage->oid))
	{
		for (int i = 0; i < shape->depth; i++)
			lineage = lappend(lineage, (table = find_repair(history, &shape->lineage[i]))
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
		if (!(table = find_repair(history, &parent)))
			table = find_by_oid(history, parent.oid);
	}
	return lineage;
}

/* How many of the row's columns the route reads; 0 if there is no route, or the row lacks one. */
static int
fit_of(const TableHistory *history, const RowShape *shape, const List *lineage)
{
	Route *route = rules_resolve(lineage, history->patterns, shape->columns, shape->column_count);

	if (!route || route_missing_column(route, shape->columns, shape->column_count))
		return 0;
	return list_length(route_references(route));
}

/* Only a row's own names tell whether it was written before DDL that went unnoticed, or after. */
List *
table_history_lineage_of_row(const TableHistory *history, const RowShape *shape)
{
	List *recorded = lineage_of(history, shape);
	List *repaired = history->repairs ? repaired_lineage(history, shape, recorded) : NIL;

	return repaired && fit_of(history, shape, repaired) > fit_of(history, shape, recorded)
			   ? repaired
			   : recorded;
}

/* Without an OID to go by, a name that a table is recorded under too counts as the table's. */
bool
table_history_is_skipped_matview(const TableHistory *history, const TableName *name)
{
	for (const Matview *each = history->matviews; each; each = each->next)
	{
		const TableName *view = &each->source.description->table;

		if (OidIsValid(name->oid)
				? name->oid == view->oid
				: strcmp(name->name, view->name) == 0 && strcmp(name->schema, view->schema) == 0 &&
					  !find_by_name(history, name))
			return rules_skips_matview(history->patterns, name);
	}
	return false;
}

List *
table_history_sources(const TableHistory *history)
{
	List *descriptions = NIL;
	HASH_SEQ_STATUS scan;
	const Source *source;

	hash_seq_init(&scan, history->sources);
	while ((source = hash_seq_search(&scan)))
		if (source->description)
			descriptions = lappend(descriptions, source->description);
	return descriptions;
}

List *
table_history_views(const TableHistory *history)
{
	List *views = NIL;
	ListCell *cell;

	foreach(cell, history->views)
		views = lappend(views, find_by_oid(history, lfirst_oid(cell)));
	return views;
}

List *
table_history_repairs(const TableHistory *history)
{
	List *descriptions = NIL;
	ListCell *cell;

	foreach(cell, history->repairs)
		descriptions = lappend(descriptions, ((Repair *) lfirst(cell))->description);
	return descriptions;
}
