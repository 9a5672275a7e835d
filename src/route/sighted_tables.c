/*
 * Places the rows of a remote server for the table history, under the invariant of
 * route/table_history.c. It does no I/O.
 *
 * A remote server has no triggers. A review reads its catalog now and then, and so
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
#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "route/sighted_tables.h"
#include "server/problem.h"
#include "table/stored_json.h"

/* How many columns a row may lack, or have under other names, and still pass for a table's. */
#define MOST_ODD_COLUMNS 2

/* Tables that come and go would otherwise add strangers for as long as no review is due. */
#define MOST_STRANGERS 20000

/*
 * A shape whose rows were found to be no events. The router keeps a placement only as long as the
 * reader keeps its shape, so where many tables take turns, each row would cost a look-up otherwise.
 */
typedef struct Stranger
{
	uint64 hash; /* of the signature */
	char *signature;
	Placement placement;
} Stranger;

struct SightedTables
{
	MemoryContext context;
	const TableRules *rules;
	const SightingFeed *feed;

	/* As of the last review */
	MemoryContext sighting_context;
	List *sightings;
	List *present; /* of Description, for the sightings that have not ended */
	bool names_partitions;

	/* Since the last review; NULL while there are none */
	MemoryContext stranger_context;
	HTAB *strangers;
};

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

SightedTables *
sighted_tables_create(const TableRules *rules, const SightingFeed *feed)
{
	SightedTables *tables = palloc(sizeof(SightedTables));

	*tables = (SightedTables){.context = CurrentMemoryContext, .rules = rules, .feed = feed};
	return tables;
}

static void
forget_strangers(SightedTables *tables)
{
	if (tables->stranger_context)
		MemoryContextDelete(tables->stranger_context);
	tables->stranger_context = NULL;
	tables->strangers = NULL;
}

void
sighted_tables_take(SightedTables *tables, const List *sightings, bool names_partitions)
{
	MemoryContext earlier = tables->sighting_context;
	MemoryContext caller;

	tables->sighting_context =
		AllocSetContextCreate(tables->context, "sightings", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(tables->sighting_context);
	tables->sightings = tables->present = NIL;
	foreach_ptr(const Sighting, given, sightings)
	{
		Sighting *copy;

		if (!rules_has_name(tables->rules, &given->listed_as))
			continue;
		copy = palloc(sizeof(Sighting));
		*copy = *given;
		copy->coverage = NULL;
		copy->listed_as = (TableName){InvalidOid, pstrdup(given->listed_as.schema),
									  pstrdup(given->listed_as.name)};
		copy->description =
			description_parse(given->description->table.oid, description_print(given->description));
		tables->sightings = lappend(tables->sightings, copy);
		if (!copy->ended_lsn)
			tables->present = lappend(tables->present, under_present_rules(copy));
	}
	MemoryContextSwitchTo(caller);
	if (earlier)
		MemoryContextDelete(earlier);
	tables->names_partitions = names_partitions;
	forget_strangers(tables);
}

const List *
sighted_tables_present(const SightedTables *tables)
{
	return tables->present;
}

/* One row on its way through the steps at the top of this file. */
typedef struct Inquiry
{
	const SightedTables *tables;
	const RowShape *shape;
	HistoryPosition position;
	Placement *placement;
} Inquiry;

/* Whether the row committed by that position. The placement then holds no further than that. */
static bool
committed_by(const Inquiry *inquiry, XLogRecPtr lsn)
{
	if (inquiry->position.commit_lsn > lsn)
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

	*by_oid = false;
	foreach_ptr(Sighting, sighting, inquiry->tables->sightings)
	{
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
	return rules_route_under(inquiry->tables->rules, &sighting->listed_as, inquiry->shape->columns,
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
	const TableRules *rules = inquiry->tables->rules;
	const RowShape *shape = inquiry->shape;
	const char *missing = route_missing_column(ruling->route, shape->columns, shape->column_count);
	Route *route;

	foreach_ptr(const Sighting, each, sightings)
	{
		route = each->description->route;
		if (route->automatic)
			route = rules_route_under(rules, NULL, shape->columns, shape->column_count);
		if (fits(route, shape))
			return route;
	}
	foreach_ptr(const Sighting, owner, inquiry->tables->sightings)
	{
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
 * Whether the outbox `former` may have been a partition of its heir when the row was written, so
 * that its rows came as the heir's. It was not if its columns are as they were before the row,
 * since attaching and detaching a table both write those.
 */
static bool
may_have_been_below(const Inquiry *inquiry, const Sighting *former, const Sighting *heir)
{
	const Sighting *present =
		sighting_find(inquiry->tables->sightings, former->description->table.oid);

	return heir->is_partitioned && (!present || committed_by(inquiry, present->shaped_lsn));
}

/*
 * Whether the row's table could have had this owner's listed name. It could not if the owner has
 * kept that name from before the row until the last review, which is later than the row. Nor could
 * a table that took the name from the owner afterwards: that is a copy, and these rows filled it,
 * unless the owner was its partition then.
 */
static bool
may_have_had_name(const Inquiry *inquiry, const Sighting *owner)
{
	const List *sightings = inquiry->tables->sightings;
	const Sighting *present = sighting_find(sightings, owner->description->table.oid);
	const Sighting *heir = sighting_find(sightings, inquiry->shape->lineage->oid);

	if (present && !committed_by(inquiry, present->named_lsn))
		return false;
	foreach_ptr(const Sighting, former,
				heir && table_names_equal(&heir->listed_as, &owner->listed_as) ? sightings : NIL)
		if (former->is_owner && former->description->table.oid != heir->description->table.oid &&
			table_names_equal(&former->listed_as, &heir->listed_as) && may_hold(inquiry, former) &&
			!committed_by(inquiry, former->began_lsn) &&
			!may_have_been_below(inquiry, former, heir))
			return false;
	return true;
}

/*
 * A partition has just its parent's columns. So the row's table was no partition of this owner if
 * it has another column, and the owner's have not changed from before the row until the last
 * review.
 */
static bool
may_have_been_partition(const Inquiry *inquiry, const Sighting *owner)
{
	const RowShape *shape = inquiry->shape;
	const Sighting *present =
		sighting_find(inquiry->tables->sightings, owner->description->table.oid);

	if (!owner->is_partitioned ||
		(!inquiry->tables->names_partitions && !committed_by(inquiry, owner->reoptioned_lsn)))
		return false;
	if (!present || committed_by(inquiry, present->shaped_lsn))
		return true;
	for (int i = 0; i < shape->column_count; i++)
		if (!description_column(present->description, shape->columns[i].name))
			return false;
	return true;
}

/* Step 5. The route that makes a dead letter of the row, or NULL if the row is no event. */
static Route *
unsure_route(const Inquiry *inquiry, Fate fate)
{
	foreach_ptr(const Sighting, owner, inquiry->tables->sightings)
	{
		bool as_owner, as_partition;
		Route *route;

		if (!owner->is_owner || !may_hold(inquiry, owner))
			continue;

		/* A migration that renames a table often renames its columns too. */
		as_owner = may_have_had_name(inquiry, owner);
		as_partition = may_have_been_partition(inquiry, owner);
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
 * outbox, or an outbox could take its name. A partitioned outbox counts even with
 * publish_via_partition_root, since that can be turned off before the next review.
 */
static bool
may_become_event(const Inquiry *inquiry)
{
	const SightedTables *tables = inquiry->tables;

	foreach_ptr(const Sighting, sighting, tables->sightings)
		if (sighting->is_owner && (tables->names_partitions || sighting->is_partitioned) &&
			fits(present_route(inquiry, sighting), inquiry->shape))
			return true;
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
		appendStringInfo(&text, "\n%s %u", shape->columns[i].name, shape->columns[i].type);
	return text.data;
}

static uint64
hash_of(const char *signature)
{
	return hash_bytes_extended((const unsigned char *) signature, (int) strlen(signature), 0);
}

static void
note_stranger(SightedTables *tables, const RowShape *shape, const Placement *placement)
{
	char *signature = signature_of(shape);
	uint64 hash = hash_of(signature);
	Stranger *stranger;
	bool found;

	if (tables->strangers && hash_get_num_entries(tables->strangers) == MOST_STRANGERS)
		forget_strangers(tables);
	if (!tables->strangers)
	{
		HASHCTL control = {.keysize = sizeof(uint64), .entrysize = sizeof(Stranger)};

		control.hcxt = AllocSetContextCreate(tables->context, "strangers", ALLOCSET_DEFAULT_SIZES);
		tables->stranger_context = control.hcxt;
		tables->strangers =
			hash_create("strangers", 128, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	stranger = hash_search(tables->strangers, &hash, HASH_ENTER, &found);
	if (found)
		pfree(stranger->signature);
	if (found && stranger->placement.snapshot)
		pfree(unconstify(char *, stranger->placement.snapshot));
	*stranger =
		(Stranger){hash, MemoryContextStrdup(tables->stranger_context, signature), *placement};
	if (placement->snapshot)
		stranger->placement.snapshot =
			MemoryContextStrdup(tables->stranger_context, placement->snapshot);
}

/* Whether the row is no event by what was found for an earlier row of its shape. */
static bool
recall_stranger(const Inquiry *inquiry)
{
	HTAB *strangers = inquiry->tables->strangers;
	const char *signature = signature_of(inquiry->shape);
	uint64 hash = hash_of(signature);
	const Stranger *stranger = strangers ? hash_search(strangers, &hash, HASH_FIND, NULL) : NULL;
	Placement *placement = inquiry->placement;

	if (!stranger || strcmp(stranger->signature, signature) != 0 ||
		!sighted_tables_placement_reaches(&stranger->placement, inquiry->position))
		return false;
	placement->until_lsn = Min(placement->until_lsn, stranger->placement.until_lsn);
	if (stranger->placement.snapshot)
		placement->snapshot = pstrdup(stranger->placement.snapshot);
	return true;
}

/* Steps 4 and 5, and how long their answer holds. */
static void
place_stranger(SightedTables *tables, const Inquiry *inquiry, Finding finding)
{
	const RowShape *shape = inquiry->shape;
	Placement *placement = inquiry->placement;
	Route *route = finding.fate == FATE_AS_IT_WAS ? NULL : unsure_route(inquiry, finding.fate);

	tables->feed->approve(tables->feed->context, shape, inquiry->position, route);
	if (route)
	{
		Description *table = palloc0(sizeof(Description));

		*table = (Description){.table = *shape->lineage, .route = route};
		placement->lineage = list_make1(table);
	}

	/* The change may be older than the next transaction, whose row is then no event. */
	if (route && finding.fate == FATE_CHANGED)
		placement->until_lsn = inquiry->position.commit_lsn;
	else if (route || may_become_event(inquiry))
		placement->snapshot = finding.snapshot;
	if (!route)
		note_stranger(tables, shape, placement);
}

static List *
lineage_from(const SightedTables *tables, Description *table)
{
	List *lineage = list_make1(table);
	const Sighting *parent;

	while (list_length(lineage) < LINEAGE_MAX_DEPTH &&
		   (parent = sighting_find(tables->sightings, table->parent)))
		lineage = lappend(lineage, table = under_present_rules(parent));
	return lineage;
}

void
sighted_tables_place(SightedTables *tables, const RowShape *shape, HistoryPosition position,
					 Placement *placement)
{
	const SightingFeed *feed = tables->feed;
	const Inquiry inquiry = {tables, shape, position, placement};
	const TableName *name = shape->lineage;
	Finding finding = {0};
	bool by_oid;
	List *sightings = find_sightings(&inquiry, &by_oid);
	Description *table;
	Ruling ruling;

	if (!sightings && recall_stranger(&inquiry))
		return;

	/*
	 * Columns that the route does not fit are news of a migration, which a review must see first.
	 */
	if (!sightings || !fits(present_route(&inquiry, linitial(sightings)), shape))
	{
		finding = feed->look_up(feed->context, shape, position);
		sightings = find_sightings(&inquiry, &by_oid);
	}
	if (rules_take(tables->rules, name, shape->columns, shape->column_count))
	{
		if (OidIsValid(name->oid) && !by_oid)
		{
			feed->remember(feed->context, shape, position);
			sightings = find_sightings(&inquiry, &by_oid);
			Assert(by_oid);
		}
	}
	else if (!sightings)
	{
		place_stranger(tables, &inquiry, finding);
		return;
	}
	table = sightings ? under_present_rules(linitial(sightings)) : palloc0(sizeof(Description));
	table->table.schema = name->schema;
	table->table.name = name->name;
	placement->lineage = lineage_from(tables, table);
	ruling = rules_decide(tables->rules, placement->lineage, shape->columns, shape->column_count);

	/* A sighting is kept only while its name is listed or routed. */
	Assert(ruling.route);
	if (!fits(ruling.route, shape))
		ruling.route = table->route = fallback_route(&inquiry, sightings, &ruling);
	feed->approve(feed->context, shape, position, ruling.route);
}

/* The text is xmin:xmax:running,running,... */
bool
sighted_tables_snapshot_sees(const char *snapshot, TransactionId xid)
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
sighted_tables_placement_reaches(const Placement *placement, HistoryPosition position)
{
	return position.commit_lsn >= placement->checked_lsn &&
		   position.commit_lsn <= placement->until_lsn &&
		   (!placement->snapshot ||
			sighted_tables_snapshot_sees(placement->snapshot, position.xid));
}
