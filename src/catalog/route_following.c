#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_attribute.h"
#include "utils/syscache.h"

#include "catalog/route_following.h"
#include "catalog/routes.h"
#include "catalog/rules.h"
#include "catalog/sources.h"
#include "catalog/template.h"

/* What a column is called now: its new name, or that of one added in its place, or NULL. */
static char *
new_name(const Description *old, const Description *current, char *name)
{
	int at = name ? columns_find(old->columns, old->column_count, name) : -1;

	if (at >= 0 && at < current->column_count && current->columns[at].name)
		return current->columns[at].name;
	return name && description_column(current, name) ? name : NULL;
}

static char *
kept_name(const Description *old, const Description *current, char *name)
{
	char *kept = new_name(old, current, name);

	if (!kept)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot drop column \"%s\" of table %s because pglsn_kafka relays it", name,
					   description_name(current)),
				errhint("First change the table's route with pglsn_kafka.add_route(), or stop "
						"relaying it: pglsn_kafka.drop_route(), or edit pglsn_kafka.tables."));
	return kept;
}

/*
 * The route that keeps a listed table relayed, or NULL if the list still does. A column that has a
 * standard name takes that role, even from one that was renamed to make way for it.
 */
static Route *
follow_automatic(const Route *route, const Description *old, const Description *current,
				 const List *patterns)
{
	Route *standard = route_standard(current->columns, current->column_count);
	TemplatePart *topic = linitial(standard->topic);
	bool renamed = false;

	if (!description_column(current, STANDARD_TOPIC))
		topic->text = kept_name(old, current, ((TemplatePart *) linitial(route->topic))->text);
	if (!description_column(current, STANDARD_PAYLOAD))
		standard->columns[ROLE_PAYLOAD] = kept_name(old, current, route->columns[ROLE_PAYLOAD]);
	for (int role = ROLE_KEY; role <= ROLE_HEADERS; role++)
	{
		char *name = new_name(old, current, route->columns[role]);

		/* With its standard name and the wrong type it is left out, as in a new table. */
		if (standard->columns[role] || !name ||
			(role == ROLE_HEADERS && strcmp(name, STANDARD_HEADERS) == 0))
			continue;
		standard->columns[role] = name;
		renamed = true;
	}
	return renamed || !rules_is_listed(current, patterns) ? standard : NULL;
}

static bool
has_default(const Description *table, int column)
{
	HeapTuple tuple = SearchSysCacheCopyAttNum(table->table.oid, (int16) (column + 1));

	return tuple && ((Form_pg_attribute) GETSTRUCT(tuple))->atthasdef;
}

/*
 * The column that this change gave a former name of the reference to `column`, or -1. The
 * application goes on writing to that name, so the route moves with it. But a column that is added
 * with a default has values whether or not anyone writes it, so that case is left to a warning.
 */
static int
find_heir(const Description *old, const Description *current, int reference, int column)
{
	ListCell *cell;

	foreach(cell, old->former_names)
	{
		const FormerName *former = lfirst(cell);
		int heir = columns_find(current->columns, current->column_count, former->name);

		if (former->reference == reference && heir >= 0 && heir != column &&
			heir != columns_find(old->columns, old->column_count, former->name) &&
			(heir < old->column_count || !has_default(current, heir)))
			return heir;
	}
	return -1;
}

static void
remember(Description *table, char *name, int reference)
{
	FormerName *former = palloc(sizeof(FormerName));

	*former = (FormerName){name, reference};
	table->former_names = lappend(table->former_names, former);
}

/* Returns the name that the route's reference, which was `name`, has after the change. */
static char *
follow_column(const Description *old, Description *current, int reference, char *name)
{
	int before = columns_find(old->columns, old->column_count, name);
	int heir = find_heir(old, current, reference, before);
	char *kept;
	ListCell *cell;

	if (heir >= 0)
	{
		ereport(NOTICE,
				errmsg("the route of table %s now uses column \"%s\" in place of \"%s\"",
					   description_name(current), current->columns[heir].name, name),
				errdetail("The new column has the name that the old one had."),
				errhint("pglsn_kafka.add_route() changes the route."));
		return current->columns[heir].name;
	}
	kept = kept_name(old, current, name);
	if (columns_find(current->columns, current->column_count, kept) != before)
		return kept;
	foreach(cell, old->former_names)
	{
		const FormerName *former = lfirst(cell);

		if (former->reference == reference && strcmp(former->name, kept) != 0)
			remember(current, former->name, reference);
	}
	if (strcmp(name, kept) != 0)
		remember(current, name, reference);
	return kept;
}

static Route *
follow_route(const Description *old, Description *current, const List *patterns)
{
	Route *route = current->route;
	ListCell *cell;

	if (!route)
	{
		Description without_route = *old;

		without_route.route = NULL;
		route = rules_own_route(&without_route, patterns, sources_recorded);
	}
	if (!route)
		return NULL;
	if (route->automatic)
		return follow_automatic(route, old, current, patterns);
	if (strcmp(description_name(old), description_name(current)) != 0)
		routes_vacate(&old->table, route);
	foreach(cell, route_references(route))
	{
		char **name = lfirst(cell);

		*name = follow_column(old, current, foreach_current_index(cell), *name);
	}
	return route;
}

/* Gives a table the route of the last one to have its name, once it has the columns for it. */
static void
inherit_route(Description *table)
{
	Route *route = routes_read_vacant(&table->table);
	ListCell *cell;

	if (!route)
		return;
	if (!table->route)
	{
		foreach(cell, route_references(route))
			if (!description_column(table, *(char **) lfirst(cell)))
			{
				ereport(
					WARNING, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("table %s has a relayed table's name but is not relayed",
						   description_name(table)),
					errdetail("That table's route needs a column \"%s\".", *(char **) lfirst(cell)),
					errhint("Add the column, call pglsn_kafka.add_route(), or delete the name "
							"from pglsn_kafka.vacant_routes."));
				return;
			}
		table->route = route;
	}
	routes_remove_vacant(&table->table);
}

void
route_following_update(const Description *old, Description *current, const List *patterns)
{
	const char *before = current->route ? route_print(current->route) : "";

	if (old)
		current->route = follow_route(old, current, patterns);
	inherit_route(current);
	if (current->route)
		route_validate(route_parse(route_print(current->route)), current);
	if (strcmp(before, current->route ? route_print(current->route) : "") == 0)
		return;
	routes_store(current->table.oid, current->route);
	if (current->route && !before[0])
		ereport(NOTICE,
				errmsg("pglsn_kafka added a route to relay table %s", description_name(current)),
				errdetail(current->route->automatic
							  ? "The table was relayed before this change."
							  : "The last table of that name had this route."),
				errhint("pglsn_kafka.drop_route() removes it."));
}

void
route_following_drop(const Description *old)
{
	TableName name = {InvalidOid, old->table.schema, old->table.name};

	if (old->route && !old->route->automatic)
		routes_vacate(&name, old->route);
	routes_note_dropped(old->table.oid);
	routes_store(old->table.oid, NULL);
}
