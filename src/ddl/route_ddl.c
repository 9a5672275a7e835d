/*
 * A route names its table's columns, and applications name them too. So a route follows a column
 * through a rename, unless another column then takes the old name: see follow_column().
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_attribute.h"

#include "catalog/lookup.h"
#include "ddl/route_ddl.h"
#include "store/routes.h"
#include "table/rules.h"
#include "store/sources.h"
#include "table/template.h"
#include "server/problem.h"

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
		PROBLEM_RAISE(ROUTE_NEEDS_COLUMN, name, description_name(current));
	return kept;
}

/*
 * For a table that was relayed by pglsn_kafka.tables alone: the route that keeps it relayed as
 * before, or NULL if the list still does that. A column that has a standard name takes that role,
 * even from a column that was renamed to make way for it.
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

		/* A column "headers" of the wrong type is left out, as it would be in a new table. */
		if (standard->columns[role] || !name ||
			(role == ROLE_HEADERS && strcmp(name, STANDARD_HEADERS) == 0))
			continue;
		standard->columns[role] = name;
		renamed = true;
	}
	return renamed || !rules_is_listed(current, patterns) ? standard : NULL;
}

/* Whether the column has values even if nobody writes it. */
static bool
fills_itself(const Description *table, int column)
{
	Form_pg_attribute attribute = lookup_column(table->table.oid, column + 1);

	return attribute && (attribute->atthasdef || attribute->attidentity);
}

static uint64
this_transaction(void)
{
	return U64FromFullTransactionId(GetTopFullTransactionId());
}

/* One place where a route names a column, across one change to the table. */
typedef struct Reference
{
	const Description *old;
	Description *current;
	int position; /* in route_references() */
	char *name;	  /* before the change */
	bool is_payload;
} Reference;

/*
 * A name that the reference's column once had, and that this change gives to another column; or
 * NULL.
 */
static const FormerName *
find_taken_name(const Reference *reference)
{
	const Description *old = reference->old, *current = reference->current;

	foreach_ptr(const FormerName, former, old->former_names)
	{
		int taker = columns_find(current->columns, current->column_count, former->name);

		if (former->reference == reference->position && taker >= 0 &&
			taker != columns_find(old->columns, old->column_count, reference->name) &&
			taker != columns_find(old->columns, old->column_count, former->name))
			return former;
	}
	return NULL;
}

static bool
had_name(const Reference *reference, const char *name)
{
	foreach_ptr(const FormerName, former, reference->old->former_names)
		if (former->reference == reference->position && strcmp(former->name, name) == 0)
			return true;
	return false;
}

static void
remember(const Reference *reference, char *name, uint64 transaction)
{
	FormerName *former = palloc(sizeof(FormerName));

	*former = (FormerName){name, reference->position, transaction};
	reference->current->former_names = lappend(reference->current->former_names, former);
}

/*
 * Keeps the reference on its column, remembers the column's former names, and returns its name now.
 */
static char *
stay(const Reference *reference)
{
	const Description *old = reference->old, *current = reference->current;
	char *kept = kept_name(old, current, reference->name);

	if (columns_find(current->columns, current->column_count, kept) !=
		columns_find(old->columns, old->column_count, reference->name))
		return kept;
	foreach_ptr(const FormerName, former, old->former_names)
		if (former->reference == reference->position && strcmp(former->name, kept) != 0)
			remember(reference, former->name, former->transaction);
	if (strcmp(reference->name, kept) != 0)
		remember(reference, reference->name, this_transaction());
	return kept;
}

/* Moves the reference to the column that now has `name`. */
static char *
move(const Reference *reference, char *name, Route *route)
{
	ereport(NOTICE,
			errmsg("the route of table %s now uses column \"%s\" in place of \"%s\"",
				   description_name(reference->current), name, reference->name),
			errdetail("The new column has the name that the old one had."),
			errhint("pglsn_kafka.add_route() changes the route."));
	if (reference->is_payload)
		route->stand_in = new_name(reference->old, reference->current, reference->name);
	return name;
}

/*
 * Returns the name that the reference has after the change. A migration that replaces a column goes
 * like this:
 *
 *   ADD body_new;  RENAME body TO body_old;    the route follows, to body_old
 *   RENAME body_new TO body;                   the route moves back, to the new body
 *
 * A column that is renamed into a former name is most likely a replacement, so the route moves. One
 * that is added under that name may be anything, so the route stays.
 *
 * The application may write either column, and a wrong guess about the payload would send
 * tombstones. So the other column becomes the route's stand_in, which is sent where the payload is
 * NULL. That happens after every move, and for an added column if the same transaction freed the
 * name and the column has no default.
 */
static char *
follow_column(const Reference *reference, Route *route)
{
	const Description *old = reference->old, *current = reference->current;
	const FormerName *taken = find_taken_name(reference);
	int taker = taken ? columns_find(current->columns, current->column_count, taken->name) : -1;

	if (taken && taker < old->column_count)
		return move(reference, taken->name, route);
	if (!reference->is_payload)
		return stay(reference);
	if (taken && taken->transaction == this_transaction() && !fills_itself(current, taker))
		route->stand_in = taken->name;
	if (route->stand_in && had_name(reference, route->stand_in) &&
		!new_name(old, current, reference->name))
		return move(reference, route->stand_in, route);
	return stay(reference);
}

static void
follow_columns(const Description *old, Description *current, Route *route)
{
	List *places = route_references(route);
	ListCell *cell;

	route->stand_in = old->route ? new_name(old, current, old->route->stand_in) : NULL;
	foreach(cell, places)
	{
		char **name = lfirst(cell);
		Reference reference = {old, current, foreach_current_index(cell), *name,
							   name == &route->columns[ROLE_PAYLOAD]};

		*name = follow_column(&reference, route);
	}

	/* A column with a role of its own, as when two columns trade names, cannot stand in. */
	foreach(cell, places)
		if (route->stand_in && strcmp(route->stand_in, *(char **) lfirst(cell)) == 0)
			route->stand_in = NULL;
}

static Route *
follow_route(const Description *old, Description *current, const List *patterns)
{
	Route *route = current->route;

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
	follow_columns(old, current, route);
	return route;
}

/*
 * Warns that the table cannot take the route that waits for its name. If a view is dropped and made
 * again in one transaction, it is surely meant to stay relayed, so that is an error.
 */
static void
tell_of_missing_column(const Description *table, const char *column)
{
	bool is_remade = table->query && routes_read_vacancy(&table->table).is_new;

	problem_report(
		problem_hint(
			problem_detail(PROBLEM(NAMESAKE_NOT_RELAYED, description_noun(table),
								   description_name(table), description_noun(table)),
						   "The route needs a column \"%s\".", column),
			"%s",
			is_remade
				? "Add the column. For another route, or none, call pglsn_kafka.drop_route() before the old view goes."
				: "Add the column, call pglsn_kafka.add_route(), or delete the name from pglsn_kafka.vacant_routes."),
		is_remade ? ERROR : WARNING);
}

static void
tell_of_last_view(const Description *view)
{
	Vacancy vacancy = routes_read_vacancy(&view->table);
	const Description *last = sources_recorded(vacancy.left_by);

	if (last && last->route && vacancy.left_by != view->table.oid)
		PROBLEM_WARN(OLD_VIEW_STILL_RELAYED, description_name(last));
	else if (!last && !vacancy.is_new)
		PROBLEM_WARN(VIEW_MISSED_ROWS, description_name(view));
}

static bool
is_for_kind_of(const Route *route, const Description *table)
{
	return route && route->of_view == (table->query != NULL);
}

bool
route_ddl_would_inherit(const Description *heir, Route *route)
{
	return is_for_kind_of(route, heir) && !heir->route &&
		   !route_missing_column(route, heir->columns, heir->column_count);
}

/* Gives a table the route of the last one to have its name, once it has the columns for it. */
static void
inherit_route(Description *table)
{
	Route *route = routes_read_vacant(&table->table);

	if (!is_for_kind_of(route, table))
		return;
	if (route_ddl_would_inherit(table, route))
	{
		if (table->query)
			tell_of_last_view(table);
		table->route = route;
	}
	if (table->route)
		routes_remove_vacant(&table->table);
	else
		tell_of_missing_column(table,
							   route_missing_column(route, table->columns, table->column_count));
}

/*
 * A view's columns are made for its records, so "key" and "headers" take their roles without being
 * named.
 */
static void
complete_for_view(Route *route, const Description *view)
{
	const Route *standard = route_standard(view->columns, view->column_count);

	route->of_view = true;
	for (int role = ROLE_KEY; role <= ROLE_HEADERS; role++)
		if (!route->columns[role])
			route->columns[role] = standard->columns[role];
}

void
route_ddl_update(const Description *old, Description *current, const List *patterns)
{
	const char *before = current->route ? route_print(current->route) : "";

	if (old)
	{
		bool had_route = current->route != NULL;

		current->route = follow_route(old, current, patterns);
		current->listed_as = current->route && !had_route ? description_name(old) : old->listed_as;
	}
	inherit_route(current);
	if (current->route && current->query)
		complete_for_view(current->route, current);
	if (current->route)
		route_validate(route_parse(route_print(current->route)), current);
	if (strcmp(before, current->route ? route_print(current->route) : "") == 0)
		return;
	routes_store(current->table.oid, current->route);
	if (current->route && !before[0])
		ereport(NOTICE,
				errmsg("pglsn_kafka added a route to relay %s %s", description_noun(current),
					   description_name(current)),
				errdetail(current->route->automatic ? "The %s was relayed before this change."
													: "The last %s of that name had this route.",
						  description_noun(current)),
				errhint("pglsn_kafka.drop_route() removes it."));
}

void
route_ddl_drop(const Description *old)
{
	TableName name = {InvalidOid, old->table.schema, old->table.name};

	if (old->route && !old->route->automatic)
		routes_vacate(&name, old->route);
	routes_note_dropped(old->table.oid);
	routes_store(old->table.oid, NULL);
}
