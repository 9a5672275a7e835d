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
 * SIGHTINGS. A remote server has no triggers. A review reads its catalog now and then, and so
 * learns only that a change happened at some place since the last review. For the rows of that
 * stretch, both the sighting that has ended and the new one may hold. A row is placed thus:
 *
 *   1. A sighting that may hold has the row's OID or, if the plugin gives none, its name: an event.
 *   2. Otherwise the table is looked up in the remote catalog (SightingFeed.look_up), which may
 *      bring a review and so a new sighting.
 *   3. The row's name is listed or routed: an event.
 *   4. The row's table has not changed since before the row, and is not relayed now: no event.
 *   5. The row's table has changed or gone, so it may have been an outbox or a partition of one.
 *      An outbox is ruled out if the row lacks its columns. It is also ruled out if it has kept its
 *      name throughout, and has no partitions that the plugin gives under their own names. If all
 *      are ruled out, the row is no event. Otherwise nobody can tell, and it is a dead letter.
 *
 * For example, the partitioned queue.events is listed, and wal2json is the plugin:
 *
 *   0/10  a review sees queue.events and its partition day_1; then the relay stops
 *   0/20  a migration makes day_2
 *   0/30  the application inserts into day_1 and day_2, and into the unrelated table orders
 *   0/40  a migration drops day_1 and day_2
 *   0/50  the relay starts, and its review ends the sighting of day_1 at 0/50
 *
 * The row of day_1 is an event by step 1, since 0/30 is before 0/50. The row of orders is passed
 * over by step 4. No review ever saw day_2, which is gone and had the columns of queue.events, so
 * its row is a dead letter by step 5.
 */
#include "postgres.h"

#include "access/transam.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "route/table_history.h"
#include "server/problem.h"
#include "table/stored_json.h"

/* Bounds a walk up the parents, which descriptions of different moments can make a circle. */
#define MAX_DEPTH 1000

/* How many columns a row may lack, or have under other names, and still pass for a table's. */
#define MOST_ODD_COLUMNS 2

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
	Matview *matviews;

	/* From sightings */
	const SightingFeed *feed;
	MemoryContext sighting_context;
	List *sightings;
	List *unrelated; /* the signature of each shape that needs no look-up until the next review */
	bool names_partitions;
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
	history->feed = feed;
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
	ListCell *cell;

	foreach(cell, table->route || table->listed_as ? NIL : history->once_listed)
	{
		const Description *later = lfirst(cell);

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

	Assert(!history->feed);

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

	for (Description *table = find_by_oid(history, oid); table && list_length(lineage) < MAX_DEPTH;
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
	Route *route = rules_decide(history->rules, lineage, shape->columns, shape->column_count).route;

	if (!route || route_missing_column(route, shape->columns, shape->column_count))
		return 0;
	return list_length(route_references(route));
}

/* Only a row's own names tell whether it was written before DDL that went unnoticed, or after. */
static List *
place_by_changes(const TableHistory *history, const RowShape *shape)
{
	List *recorded = lineage_of(history, shape);
	List *repaired = history->repairs ? repaired_lineage(history, shape, recorded) : NIL;

	return repaired && fit_of(history, shape, repaired) > fit_of(history, shape, recorded)
			   ? repaired
			   : recorded;
}

/* The sighting's description as the rules must see it: a route applies to all rows not yet read. */
static Description *
under_present_rules(const Sighting *sighting)
{
	Description *table = palloc(sizeof(Description));

	*table = *sighting->description;
	table->route = NULL;
	table->relayed_as = &sighting->listed_as;
	return table;
}

void
table_history_take_sightings(TableHistory *history, const List *sightings, bool names_partitions)
{
	MemoryContext earlier = history->sighting_context;
	MemoryContext caller;
	ListCell *cell;

	Assert(history->feed);
	foreach(cell, history->sightings)
		set_source(history, (Source){.table = ((Sighting *) lfirst(cell))->description->table.oid});
	history->sighting_context =
		AllocSetContextCreate(history->context, "sightings", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(history->sighting_context);
	history->sightings = history->unrelated = NIL;
	foreach(cell, sightings)
	{
		const Sighting *given = lfirst(cell);
		Oid table = given->description->table.oid;
		Sighting *copy;

		if (!rules_has_name(history->rules, &given->listed_as))
			continue;
		copy = palloc(sizeof(Sighting));
		*copy = *given;
		copy->coverage = NULL;
		copy->listed_as = (TableName){InvalidOid, pstrdup(given->listed_as.schema),
									  pstrdup(given->listed_as.name)};
		copy->description = description_parse(table, description_print(given->description));
		history->sightings = lappend(history->sightings, copy);
		if (!copy->ended_lsn)
			set_source(history, (Source){table, .description = under_present_rules(copy)});
	}
	MemoryContextSwitchTo(caller);
	if (earlier)
		MemoryContextDelete(earlier);
	history->names_partitions = names_partitions;
	history->reviews++;
	history->generation++;
}

uint64
table_history_count_reviews(const TableHistory *history)
{
	return history->reviews;
}

/* One row on its way through the steps at the top of this file. */
typedef struct Inquiry
{
	const TableHistory *history;
	const RowShape *shape;
	Placement *placement;
} Inquiry;

/* Whether the row committed by that position. The placement then holds no further than that. */
static bool
committed_by(const Inquiry *inquiry, XLogRecPtr lsn)
{
	if (inquiry->history->position.commit_lsn > lsn)
		return false;
	inquiry->placement->until_lsn = Min(inquiry->placement->until_lsn, lsn);
	return true;
}

static bool
may_hold(const Inquiry *inquiry, const Sighting *sighting)
{
	return !sighting->ended_lsn || committed_by(inquiry, sighting->ended_lsn);
}

/*
 * Whether the row's OID alone makes it an event. For a table that owns a listed name, that is so
 * only once the table has been seen under that name. Earlier it may have been a copy under another
 * name, which a migration was filling.
 */
static bool
is_relayed_by_oid(const Inquiry *inquiry, const Sighting *sighting)
{
	return inquiry->shape->lineage->oid == sighting->description->table.oid &&
		   may_hold(inquiry, sighting) &&
		   (!sighting->is_owner || !committed_by(inquiry, sighting->began_lsn));
}

/* Step 1. Sets *by_oid if one of them did not need the row's name. */
static List *
find_sightings(const Inquiry *inquiry, bool *by_oid)
{
	const TableName *table = inquiry->shape->lineage;
	List *found = NIL;
	ListCell *cell;

	*by_oid = false;
	foreach(cell, inquiry->history->sightings)
	{
		Sighting *sighting = lfirst(cell);
		const TableName *seen = &sighting->description->table;

		if (is_relayed_by_oid(inquiry, sighting))
			*by_oid = true;
		else if ((OidIsValid(table->oid) && table->oid != seen->oid) ||
				 !table_names_equal(table, seen) || !may_hold(inquiry, sighting))
			continue;
		found = lappend(found, sighting);
	}
	return found;
}

static bool
fits(Route *route, const RowShape *shape)
{
	return !route_missing_column(route, shape->columns, shape->column_count);
}

static Route *
present_route(const Inquiry *inquiry, const Sighting *sighting)
{
	return rules_route_under(inquiry->history->rules, &sighting->listed_as, inquiry->shape->columns,
							 inquiry->shape->column_count);
}

/*
 * The name of a column of the row that could be this one of the table under another name, or NULL.
 */
static char *
find_renamed(const RowShape *shape, const Description *table, const RowColumn *column, int *from)
{
	while (*from < shape->column_count)
	{
		const RowColumn *other = &shape->columns[(*from)++];

		/* A description has a domain's base type, and a row the domain. */
		if (!description_column(table, other->name) &&
			(other->type == column->type || other->type >= FirstGenbkiObjectId))
			return other->name;
	}
	return NULL;
}

/*
 * A copy of the sighted table's route that fits the row, if the row has that table's columns; or
 * NULL. The row may have more, which were dropped since, and lack the last ones, which were added
 * since. Up to `leeway` others may have another name, or be left out as generated columns are.
 */
static Route *
route_if_alike(const Inquiry *inquiry, const Sighting *sighting, int leeway)
{
	const RowShape *shape = inquiry->shape;
	const Description *table = sighting->description;
	Route *present = present_route(inquiry, sighting);
	Route *route = route_parse(route_print(present));
	List *references = route_references(route);
	int shared = 0, lacking = 0, odd = 0, next_renamed = 0;
	ListCell *cell;

	route->has_hex_payload = present->has_hex_payload;

	/* A partition never had more columns than its parent has slots for, dropped ones included. */
	if (leeway < MOST_ODD_COLUMNS && shape->column_count > table->column_count)
		references = NIL;
	for (int i = 0; i < table->column_count; i++)
	{
		const RowColumn *column = &table->columns[i];
		char *renamed;

		if (!column->name)
			continue;
		if (columns_find(shape->columns, shape->column_count, column->name) >= 0)
		{
			shared++;
			odd = lacking;
			continue;
		}
		lacking++;
		renamed = NULL;
		foreach(cell, references)
		{
			char **reference = lfirst(cell);

			if (strcmp(*reference, column->name) != 0)
				continue;
			if (!renamed && !(renamed = find_renamed(shape, table, column, &next_renamed)))
				return NULL;
			*reference = renamed;
			odd = lacking;
		}
	}
	return odd <= leeway && shared > odd && fits(route, shape) ? route : NULL;
}

/*
 * For an event that its table's present route does not fit. After a migration the backlog has rows
 * with the old columns, which an earlier route may fit. A column may also have had a name only for
 * a while. No route can be given for that name, since the table lacks it, so blocking would leave a
 * person nothing to do.
 */
static Route *
fallback_route(const Inquiry *inquiry, const List *sightings, const Ruling *ruling)
{
	const TableRules *rules = inquiry->history->rules;
	const RowShape *shape = inquiry->shape;
	const char *missing = route_missing_column(ruling->route, shape->columns, shape->column_count);
	Route *route;
	ListCell *cell;

	foreach(cell, sightings)
	{
		route = ((const Sighting *) lfirst(cell))->description->route;
		if (route->automatic)
			route = rules_route_under(rules, NULL, shape->columns, shape->column_count);
		if (fits(route, shape))
			return route;
	}
	foreach(cell, inquiry->history->sightings)
	{
		const Sighting *owner = lfirst(cell);
		const Description *table = owner->description;

		if (!owner->is_owner || owner->ended_lsn ||
			!table_names_equal(&owner->listed_as, &ruling->listed_as) ||
			route_missing_column(ruling->route, table->columns, table->column_count) ||
			!(route = route_if_alike(inquiry, owner, MOST_ODD_COLUMNS)))
			continue;
		route->fault = psprintf("its table had no column \"%s\" when it was written, so another "
								"column was taken in its place. Retry this if it is right",
								missing);
		return route;
	}
	problem_raise_hint(
		PROBLEM(ROW_LACKS_COLUMN,
				quote_qualified_identifier(shape->lineage->schema, shape->lineage->name), missing),
		"Name the columns that it has with pglsn_kafka.add_remote_route(), or take it out of "
		"pglsn_kafka.tables.");
}

/*
 * Whether the row's table could have had this owner's listed name. It could not if the owner has
 * kept that name from before the row until the last review, which is later than the row. Nor could
 * a table that took the name from the owner afterwards: that is a copy, and these rows filled it.
 */
static bool
may_have_had_name(const Inquiry *inquiry, const Sighting *owner)
{
	const List *sightings = inquiry->history->sightings;
	const Sighting *present = sighting_find(sightings, owner->description->table.oid);
	const Sighting *heir = sighting_find(sightings, inquiry->shape->lineage->oid);
	ListCell *cell;

	if (present && !committed_by(inquiry, present->named_lsn))
		return false;
	foreach(cell, heir && table_names_equal(&heir->listed_as, &owner->listed_as) ? sightings : NIL)
	{
		const Sighting *former = lfirst(cell);

		if (former->is_owner && former->description->table.oid != heir->description->table.oid &&
			table_names_equal(&former->listed_as, &heir->listed_as) && may_hold(inquiry, former) &&
			!committed_by(inquiry, former->began_lsn))
			return false;
	}
	return true;
}

/* Step 5. The route that makes a dead letter of the row, or NULL if the row is no event. */
static Route *
unsure_route(const Inquiry *inquiry, Fate fate)
{
	ListCell *cell;

	foreach(cell, inquiry->history->sightings)
	{
		const Sighting *owner = lfirst(cell);
		bool as_partition = owner->is_partitioned && inquiry->history->names_partitions;
		bool as_owner;
		Route *route;

		if (!owner->is_owner || !may_hold(inquiry, owner))
			continue;

		/* A migration that renames a table often renames its columns too. */
		as_owner = may_have_had_name(inquiry, owner);
		if ((!as_owner && !as_partition) ||
			!(route = route_if_alike(inquiry, owner, as_owner ? MOST_ODD_COLUMNS : 1)))
			continue;
		route->fault =
			psprintf("its table has been %s since, so it may or may not have been %s%s. Retry this "
					 "if the row is an event, and delete it if not",
					 fate == FATE_GONE ? "dropped or renamed" : "changed",
					 as_partition ? "a partition of " : "",
					 quote_qualified_identifier(owner->listed_as.schema, owner->listed_as.name));
		return route;
	}
	return NULL;
}

/*
 * Whether a later row of this very shape could be an event: its table could be attached to an
 * outbox, or an outbox could take its name.
 */
static bool
may_become_event(const Inquiry *inquiry)
{
	const TableHistory *history = inquiry->history;
	ListCell *cell;

	foreach(cell, history->names_partitions ? history->sightings : NIL)
	{
		const Sighting *sighting = lfirst(cell);

		if (sighting->is_owner && fits(present_route(inquiry, sighting), inquiry->shape))
			return true;
	}
	return false;
}

/* Tells shapes apart, whichever stream they come from. */
static char *
signature_of(const RowShape *shape)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "%u\n%s\n%s", shape->lineage->oid, shape->lineage->schema,
					 shape->lineage->name);
	for (int i = 0; i < shape->column_count; i++)
		appendStringInfo(&text, "\n%s", shape->columns[i].name);
	return text.data;
}

/* Steps 4 and 5, and how long their answer holds. */
static void
place_stranger(TableHistory *history, const Inquiry *inquiry, Finding finding)
{
	const RowShape *shape = inquiry->shape;
	Placement *placement = inquiry->placement;
	Route *route = finding.fate == FATE_AS_IT_WAS ? NULL : unsure_route(inquiry, finding.fate);

	history->feed->approve(history->feed->context, shape, history->position, route);
	if (route)
	{
		Description *table = palloc0(sizeof(Description));

		*table = (Description){.table = *shape->lineage, .route = route};
		placement->lineage = list_make1(table);
	}

	/* The change may be older than the next transaction, whose row is then no event. */
	if (route && finding.fate == FATE_CHANGED)
		placement->until_lsn = history->position.commit_lsn;
	else if (route || may_become_event(inquiry))
		placement->snapshot = finding.snapshot;
	else if (finding.fate == FATE_AS_IT_WAS && placement->until_lsn == PG_UINT64_MAX)
	{
		MemoryContext caller = MemoryContextSwitchTo(history->sighting_context);

		history->unrelated = lappend(history->unrelated, signature_of(shape));
		MemoryContextSwitchTo(caller);
	}
}

static void
place_by_sightings(TableHistory *history, const RowShape *shape, Placement *placement)
{
	const SightingFeed *feed = history->feed;
	const Inquiry inquiry = {history, shape, placement};
	const TableName *name = shape->lineage;
	Finding finding = {0};
	bool by_oid;
	List *sightings = find_sightings(&inquiry, &by_oid);
	Description *table;
	Ruling ruling;

	if (!sightings && names_find(history->unrelated, signature_of(shape)) >= 0)
		return;

	/*
	 * Columns that the route does not fit are news of a migration, which a review must see first.
	 */
	if (!sightings || !fits(present_route(&inquiry, linitial(sightings)), shape))
	{
		finding = feed->look_up(feed->context, shape, history->position);
		sightings = find_sightings(&inquiry, &by_oid);
	}
	if (rules_take(history->rules, name, shape->columns, shape->column_count))
	{
		if (OidIsValid(name->oid) && !by_oid)
		{
			feed->remember(feed->context, shape, history->position);
			sightings = find_sightings(&inquiry, &by_oid);
			Assert(by_oid);
		}
	}
	else if (!sightings)
	{
		place_stranger(history, &inquiry, finding);
		return;
	}
	table = sightings ? under_present_rules(linitial(sightings)) : palloc0(sizeof(Description));
	table->table.schema = name->schema;
	table->table.name = name->name;
	placement->lineage = lcons(table, table_history_lineage(history, table->parent));
	ruling = rules_decide(history->rules, placement->lineage, shape->columns, shape->column_count);

	/* A sighting is kept only while its name is listed or routed. */
	Assert(ruling.route);
	if (!fits(ruling.route, shape))
		ruling.route = table->route = fallback_route(&inquiry, sightings, &ruling);
	feed->approve(feed->context, shape, history->position, ruling.route);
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
	if (history->feed)
		place_by_sightings(history, shape, &placement);
	else
		placement.lineage = place_by_changes(history, shape);

	/* The feed may have begun a new generation. */
	placement.generation = history->generation;
	Assert(table_history_holds(history, &placement));
	return placement;
}

/* The text is xmin:xmax:running,running,... */
bool
table_history_snapshot_sees(const char *snapshot, TransactionId xid)
{
	char *at = strchr(snapshot, ':');

	if ((int32) (xid - (TransactionId) strtoull(at + 1, &at, 10)) >= 0)
		return false;
	while (at[0] && at[1])
		if ((TransactionId) strtoull(at + 1, &at, 10) == xid)
			return false;
	return true;
}

bool
table_history_holds(const TableHistory *history, Placement *placement)
{
	const HistoryPosition *position = &history->position;

	if (unlikely(placement->generation != history->generation))
		return false;
	if (placement->checked_lsn == position->commit_lsn)
		return true;
	if (position->commit_lsn < placement->checked_lsn ||
		position->commit_lsn > placement->until_lsn ||
		(placement->snapshot && !table_history_snapshot_sees(placement->snapshot, position->xid)))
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
