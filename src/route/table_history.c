/*
 * Says which table a row is of, and what that table was like when the row was written. The catalog
 * cannot: by the time that a row is read, its table may be renamed, detached or gone. It does no
 * I/O.
 *
 * INVARIANT. A row is passed over only if its table is known not to have been relayed when the row
 * was written. Any other row is an event, a dead letter, or an error that blocks the relay.
 *
 * RECORDED CHANGES. In our own database, event triggers insert each change into
 * pglsn_kafka.sources, so it comes through the slot at its exact place among the rows. The last
 * description that the relay has read is then the right one: a partition's rows come before its
 * DROP, and so still find the partition, its parent and their routes. The relay copies each change
 * to pglsn_kafka.source_history, where its successor finds the descriptions that held at its
 * position. Only after DDL that no trigger saw is there a second candidate, a repair (ddl/drift.h).
 *
 * OVERLAYS. reset_slot() takes nothing out of that history. It stores each table's present
 * description, whose route is laid over every earlier version as that is learnt (table/overlay.h).
 *
 * SIGHTINGS. A remote server has no triggers, so route/sighted_tables.c places its rows.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "route/table_history.h"
#include "table/overlay.h"
#include "table/stored_json.h"

/* The latest that is known of a table. */
typedef struct Source
{
	Oid table;
	int64 version;
	Description *description; /* NULL once dropped */
	MemoryContext context;	  /* the description's own, or NULL */
} Source;

/* A materialized view that the present transaction is filling. It lives in source.context. */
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
	const TableRules *rules;
	HistoryPosition position;
	uint64 generation; /* grows with each change, which ends every Placement */
	HTAB *sources;
	List *views; /* the OIDs of the sources that are views */

	/* From recorded changes */
	List *repairs;
	const List *once_listed; /* of Description, as at present */
	HTAB *overlays;			 /* of SourceChange, by table; NULL without any */
	Matview *matviews;

	/* From sightings */
	SightedTables *sighted; /* NULL without them */
	uint64 reviews;
};

TableHistory *
table_history_create(const TableRules *rules, const SightingFeed *feed)
{
	TableHistory *history = palloc0(sizeof(TableHistory));
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(Source), .hcxt = CurrentMemoryContext};

	history->context = CurrentMemoryContext;
	history->rules = rules;
	history->sighted = feed ? sighted_tables_create(rules, feed) : NULL;
	history->sources = hash_create("sources", 32, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return history;
}

const TableRules *
table_history_rules(const TableHistory *history)
{
	return history->rules;
}

void
table_history_expect_renames(TableHistory *history, const List *tables)
{
	history->once_listed = tables;
}

/*
 * Keeps a table relayed that is renamed later in the backlog, though its old name is unlisted now.
 */
static void
keep_listed(const TableHistory *history, Description *table)
{
	foreach_ptr(const Description, later,
				table->route || table->listed_as ? NIL : history->once_listed)
	{
		if (later->table.oid != table->table.oid ||
			strcmp(later->listed_as, description_name(table)) != 0 ||
			rules_is_listed(table, history->rules->patterns) ||
			rules_missing_column(table->columns, table->column_count))
			continue;
		table->route = route_standard(table->columns, table->column_count);

		/* A table's automatic route would keep its listed views from being relayed. */
		table->route->automatic = table->query != NULL;
	}
}

/* The change's description, as the relay is to use it. */
static Description *
parse_description(const TableHistory *history, const SourceChange *change)
{
	Description *table = description_parse(change->table, change->description);
	const SourceChange *overlay =
		history->overlays ? hash_search(history->overlays, &change->table, HASH_FIND, NULL) : NULL;

	keep_listed(history, table);
	if (overlay && change->version < overlay->version)
		overlay_apply(table, description_parse(change->table, overlay->description),
					  history->rules->patterns);
	return table;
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
		source.description = parse_description(history, change);
		MemoryContextSwitchTo(caller);
	}
	return source;
}

/* Returns whether that materialized view was being filled. */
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

static void
set_source(TableHistory *history, Source learnt)
{
	bool found;
	MemoryContext caller = MemoryContextSwitchTo(history->context);
	Source *source = hash_search(history->sources, &learnt.table, HASH_ENTER, &found);

	if (found && source->context)
		MemoryContextDelete(source->context);
	*source = learnt;
	if (learnt.description && learnt.description->query)
		history->views = list_append_unique_oid(history->views, learnt.table);
	else
		history->views = list_delete_oid(history->views, learnt.table);
	history->generation++;
	MemoryContextSwitchTo(caller);
}

bool
table_history_learn(TableHistory *history, const SourceChange *change)
{
	const Source *source = hash_search(history->sources, &change->table, HASH_FIND, NULL);
	Source learnt;

	Assert(!history->sighted);

	/* The update from 0.1.0 left a row with no OID, to stop that release's relay. */
	if (!OidIsValid(change->table))
		return false;

	/* A materialized view's versions are not compared, since a transaction may be read again. */
	if (end_matview(history, change->table) && !change->description)
		return false;
	learnt = parse_source(history, change);
	if (learnt.description && learnt.description->is_matview)
		begin_matview(history, &learnt);
	else if (!source || source->version < change->version)
	{
		set_source(history, learnt);
		return true;
	}
	else if (learnt.context)
		MemoryContextDelete(learnt.context);
	return false;
}

void
table_history_take_overlays(TableHistory *history, const List *overlays)
{
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(SourceChange), .hcxt = history->context};

	Assert(!history->overlays && hash_get_num_entries(history->sources) == 0);
	history->overlays =
		hash_create("overlays", 32, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	foreach_ptr(const StoredChange, stored, overlays)
	{
		const SourceChange *change = &stored->change;
		SourceChange *overlay = hash_search(history->overlays, &change->table, HASH_ENTER, NULL);
		MemoryContext caller = MemoryContextSwitchTo(history->context);
		Source first;

		*overlay = (SourceChange){change->table, change->version, pstrdup(change->description)};
		MemoryContextSwitchTo(caller);

		/*
		 * A table may be recorded only by the add_route() that is to reach its earlier rows. So the
		 * overlay stands for version 0 too, less its capture, which does not reach back.
		 */
		first = parse_source(history, change);
		first.version = 0;
		first.description->capture = NULL;
		first.description->filter = NULL;
		set_source(history, first);
	}
}

static void
learn_repair(TableHistory *history, const SourceChange *change, int64 after)
{
	MemoryContext caller = MemoryContextSwitchTo(history->context);
	Repair *repair = palloc(sizeof(Repair));

	*repair = (Repair){after, change->version, parse_description(history, change)};
	history->repairs = lappend(history->repairs, repair);
	MemoryContextSwitchTo(caller);
}

void
table_history_learn_all(TableHistory *history, const List *changes)
{
	foreach_ptr(const StoredChange, stored, changes)
		if (stored->is_repair)
			learn_repair(history, &stored->change, stored->after);
		else
			table_history_learn(history, &stored->change);

	/* 0.1.0 stored materialized views in the history, but none is being filled between commits. */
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

	for (Description *table = find_by_oid(history, oid);
		 table && list_length(lineage) < LINEAGE_MAX_DEPTH;
		 table = find_by_oid(history, table->parent))
		lineage = lappend(lineage, table);
	return lineage;
}

/*
 * The native plugin gives the OIDs and names of the whole lineage, so only routes and captures are
 * added here. wal2json gives one name.
 */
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
	foreach_ptr(const Repair, repair, history->repairs)
	{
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
	for (table = table ? table : linitial(recorded);
		 table && list_length(lineage) < LINEAGE_MAX_DEPTH;)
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
	Route *route = rules_decide(history->rules, lineage, shape->columns, shape->column_count).route;

	if (!route || route_missing_column(route, shape->columns, shape->column_count))
		return 0;
	return list_length(route_references(route));
}

/* A copy of the lineage in which each table that has an overlay has that route, as it stands. */
static List *
with_overlay_routes(const TableHistory *history, const List *lineage)
{
	List *copy = NIL;

	foreach_ptr(const Description, table, lineage)
	{
		Oid oid = table->table.oid;
		const SourceChange *overlay = hash_search(history->overlays, &oid, HASH_FIND, NULL);
		const Source *source = hash_search(history->sources, &oid, HASH_FIND, NULL);
		Description *link = palloc(sizeof(Description));

		*link = *table;
		if (overlay && source && source->version < overlay->version)
			link->route = description_parse(oid, overlay->description)->route;
		copy = lappend(copy, link);
	}
	return copy;
}

/*
 * An overlay's route is fitted to the recorded columns. But if a column was renamed unnoticed, and
 * add_route() recorded that before any repair, some rows have the new name too early. They would
 * block the relay for good, so they get the overlay's route as it stands.
 */
static List *
mend_by_overlays(const TableHistory *history, const RowShape *shape, List *lineage)
{
	Route *route = rules_decide(history->rules, lineage, shape->columns, shape->column_count).route;
	List *mended;

	if (!route || !route_missing_column(route, shape->columns, shape->column_count))
		return lineage;
	mended = with_overlay_routes(history, lineage);
	return fit_of(history, shape, mended) > 0 ? mended : lineage;
}

/* Only a row's own names tell whether it was written before DDL that went unnoticed, or after. */
static List *
place_by_changes(const TableHistory *history, const RowShape *shape)
{
	List *recorded = lineage_of(history, shape);
	List *repaired = history->repairs ? repaired_lineage(history, shape, recorded) : NIL;

	if (repaired && fit_of(history, shape, repaired) > fit_of(history, shape, recorded))
		return repaired;
	return history->overlays ? mend_by_overlays(history, shape, recorded) : recorded;
}

void
table_history_take_sightings(TableHistory *history, const List *sightings, bool names_partitions)
{
	Assert(history->sighted);
	foreach_ptr(const Description, table, sighted_tables_present(history->sighted))
		set_source(history, (Source){.table = table->table.oid});
	sighted_tables_take(history->sighted, sightings, names_partitions);
	foreach_ptr(Description, table, sighted_tables_present(history->sighted))
		set_source(history, (Source){table->table.oid, .description = table});
	history->reviews++;
	history->generation++;
}

uint64
table_history_count_reviews(const TableHistory *history)
{
	return history->reviews;
}

void
table_history_begin(TableHistory *history, HistoryPosition position)
{
	history->position = position;
}

Placement
table_history_place(TableHistory *history, const RowShape *shape)
{
	Placement placement = {.checked_lsn = history->position.commit_lsn, .until_lsn = PG_UINT64_MAX};

	Assert(shape->depth > 0);
	if (history->sighted)
		sighted_tables_place(history->sighted, shape, history->position, &placement);
	else
		placement.lineage = place_by_changes(history, shape);

	/* The feed may have begun a new generation. */
	placement.generation = history->generation;
	Assert(table_history_holds(history, &placement));
	return placement;
}

bool
table_history_holds(const TableHistory *history, Placement *placement)
{
	const HistoryPosition *position = &history->position;

	if (unlikely(placement->generation != history->generation))
		return false;
	if (placement->checked_lsn == position->commit_lsn)
		return true;
	if (!sighted_tables_placement_reaches(placement, *position))
		return false;
	placement->checked_lsn = position->commit_lsn;
	return true;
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
			return rules_skips_matview(history->rules->patterns, name);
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

	foreach_oid(view, history->views)
		views = lappend(views, find_by_oid(history, view));
	return views;
}

List *
table_history_repairs(const TableHistory *history)
{
	List *descriptions = NIL;

	foreach_ptr(Repair, repair, history->repairs)
		descriptions = lappend(descriptions, repair->description);
	return descriptions;
}
