#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "catalog/sources.h"
#include "catalog/sql.h"
#include "catalog/tracking.h"
#include "route/template.h"
#include "settings/settings.h"

static bool in_progress;

bool
tracking_in_progress(void)
{
	return in_progress;
}

List *
tracking_patterns(void)
{
	const char *text = settings_for_database()->tables;
	MemoryContext caller = CurrentMemoryContext;
	List *volatile patterns = NIL;

	PG_TRY();
	{
		patterns = table_list_parse(text);
	}
	PG_CATCH();
	{
		/* The parser holds nothing but memory. */
		if (geterrcode() != ERRCODE_INVALID_PARAMETER_VALUE)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		FlushErrorState();
	}
	PG_END_TRY();
	return patterns;
}

static const char *
name_of(const Description *table)
{
	return quote_qualified_identifier(table->table.schema, table->table.name);
}

static bool
has_column(const Description *table, const char *name)
{
	return columns_find(table->columns, table->column_count, name) >= 0;
}

static bool
is_listed(const Description *table, const List *patterns)
{
	return columns_are_standard(table->columns, table->column_count) &&
		   table_list_match(patterns, table->table.schema, table->table.name);
}

static bool
is_relayed(const Description *table, const List *patterns)
{
	for (; table; table = sources_recorded(table->parent))
		if (table->route || is_listed(table, patterns))
			return true;
	return false;
}

/* What a column is called now: its new name, or that of one added in its place, or NULL. */
static char *
new_name(const Description *old, const Description *current, char *name)
{
	int at = name ? columns_find(old->columns, old->column_count, name) : -1;

	if (at >= 0 && at < current->column_count && current->columns[at].name)
		return current->columns[at].name;
	return name && has_column(current, name) ? name : NULL;
}

static char *
kept_name(const Description *old, const Description *current, char *name)
{
	char *kept = new_name(old, current, name);

	if (!kept)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot drop column \"%s\" of table %s because pglsn_kafka relays it", name,
					   name_of(current)),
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

	if (!has_column(current, "topic"))
		topic->text = kept_name(old, current, ((TemplatePart *) linitial(route->topic))->text);
	if (!has_column(current, "payload"))
		standard->columns[ROLE_PAYLOAD] = kept_name(old, current, route->columns[ROLE_PAYLOAD]);
	for (int role = ROLE_KEY; role <= ROLE_HEADERS; role++)
		if (!standard->columns[role] &&
			(standard->columns[role] = new_name(old, current, route->columns[role])))
			renamed = true;
	return renamed || !is_listed(current, patterns) ? standard : NULL;
}

static void
vacate(const Description *old, const Route *route, bool still_exists)
{
	sql("INSERT INTO pglsn_kafka.vacant_routes VALUES ($1, $2, $3::jsonb, $4::oid) "
		"ON CONFLICT (schema_name, table_name) "
		"DO UPDATE SET route = excluded.route, left_by = excluded.left_by",
		old->table.schema, old->table.name, route_print(route),
		still_exists ? OID_TEXT(old->table.oid) : NULL);
}

static Route *
follow_route(const Description *old, const Description *current, const List *patterns)
{
	Route *route = current->route;
	ListCell *cell;

	if (!route && is_listed(old, patterns) && !is_relayed(sources_recorded(old->parent), patterns))
		route = route_standard(old->columns, old->column_count);
	if (!route)
		return NULL;
	if (route->automatic)
		return follow_automatic(route, old, current, patterns);
	if (strcmp(name_of(old), name_of(current)) != 0)
		vacate(old, route, true);
	foreach(cell, route_references(route))
		*(char **) lfirst(cell) = kept_name(old, current, *(char **) lfirst(cell));
	return route;
}

/* Gives a table the route of the last one to have its name, once it has the columns for it. */
static void
inherit_route(Description *table)
{
	const char *json = sql_value(sql(
		"SELECT route FROM pglsn_kafka.vacant_routes WHERE (schema_name, table_name) = ($1, $2)",
		table->table.schema, table->table.name));
	ListCell *cell;

	if (!json)
		return;
	if (!table->route)
	{
		Route *route = route_parse(json);

		foreach(cell, route_references(route))
			if (!has_column(table, *(char **) lfirst(cell)))
			{
				ereport(
					WARNING, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("table %s has a relayed table's name but is not relayed",
						   name_of(table)),
					errdetail("That table's route needs a column \"%s\".", *(char **) lfirst(cell)),
					errhint("Add the column, call pglsn_kafka.add_route(), or delete the name "
							"from pglsn_kafka.vacant_routes."));
				return;
			}
		table->route = route;
	}
	sql("DELETE FROM pglsn_kafka.vacant_routes WHERE (schema_name, table_name) = ($1, $2)",
		table->table.schema, table->table.name);
}

static void
store_route(Oid table, const Route *route)
{
	sql("DELETE FROM pglsn_kafka.routes WHERE source = $1::oid", OID_TEXT(table));
	if (route)
		sql("INSERT INTO pglsn_kafka.routes SELECT * FROM jsonb_populate_record("
			"NULL::pglsn_kafka.routes, $2::jsonb || jsonb_build_object('source', $1))",
			OID_TEXT(table), route_print(route));
}

static void
update_route(const Description *old, Description *current, const List *patterns)
{
	const char *before = current->route ? route_print(current->route) : "";

	if (old)
		current->route = follow_route(old, current, patterns);
	inherit_route(current);
	if (current->route)
		route_validate(route_parse(route_print(current->route)), current);
	if (strcmp(before, current->route ? route_print(current->route) : "") == 0)
		return;
	store_route(current->table.oid, current->route);
	if (current->route && !before[0])
		ereport(NOTICE, errmsg("pglsn_kafka added a route to relay table %s", name_of(current)),
				errdetail(current->route->automatic
							  ? "The table was relayed before this change."
							  : "The last table of that name had this route."),
				errhint("pglsn_kafka.drop_route() removes it."));
}

static bool
has_rows(Oid table)
{
	ListCell *cell;

	foreach(cell, find_all_inheritors(table, AccessShareLock, NULL))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION)
		{
			Relation relation = table_open(lfirst_oid(cell), AccessShareLock);
			bool filled = RelationGetNumberOfBlocks(relation) > 0;

			table_close(relation, NoLock);
			if (filled)
				return true;
		}
	return false;
}

static void
announce(const Description *old, const Description *current, bool attached, const List *patterns)
{
	if (!is_relayed(current, patterns))
	{
		if (old && old->parent && !current->parent && is_relayed(old, patterns))
			ereport(NOTICE,
					errmsg("table %s is no longer relayed by pglsn_kafka", name_of(current)));
		return;
	}
	if (current->unlogged)
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg("table %s is unlogged, so pglsn_kafka cannot relay its rows", name_of(current)),
			errhint("Run ALTER TABLE %s SET LOGGED.", name_of(current)));
	else if ((attached || (old && old->unlogged)) && has_rows(current->table.oid))
		ereport(NOTICE,
				errmsg("rows already in table %s are sent only by pglsn_kafka.backfill()",
					   name_of(current)),
				errhint("To send them, run SELECT pglsn_kafka.backfill(%s).",
						quote_literal_cstr(name_of(current))));
}

static void
forget(const Description *old)
{
	if (old->route && !old->route->automatic)
		vacate(old, old->route, false);
	sql("UPDATE pglsn_kafka.vacant_routes SET left_by = NULL WHERE left_by = $1::oid",
		OID_TEXT(old->table.oid));
	store_route(old->table.oid, NULL);
	sources_record(old->table.oid, NULL);
}

static void follow(Oid table, bool attached, const List *patterns);

/* After a change to the table all need a look; otherwise only those that came or went. */
static void
follow_children(Oid table, bool changed, const List *patterns)
{
	List *present = find_inheritance_children(table, NoLock);
	List *recorded = sources_recorded_partitions(table);
	ListCell *cell;

	foreach(cell, changed ? present : list_difference_oid(present, recorded))
		follow(lfirst_oid(cell), !changed && get_rel_relispartition(lfirst_oid(cell)), patterns);
	foreach(cell, list_difference_oid(recorded, present))
		follow(lfirst_oid(cell), false, patterns);
}

static void
follow(Oid table, bool attached, const List *patterns)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pglsn_kafka tracking", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Description *old = sources_recorded(table);
	Description *current = sources_describe(table);

	check_stack_depth();
	if (current)
		update_route(old, current, patterns);
	else if (old)
		forget(old);
	if (current &&
		(old || current->route || columns_are_standard(current->columns, current->column_count) ||
		 sources_recorded(current->parent)))
	{
		bool changed = !old || strcmp(description_print(old), description_print(current)) != 0;

		if (changed)
		{
			announce(old, current, attached, patterns);
			sources_record(table, current);
		}
		follow_children(table, changed, patterns);
	}
	else if (current && has_subclass(table))
	{
		ListCell *cell;

		/* A partition can have a route of its own, and its columns change with its parent's. */
		foreach(cell, sources_recorded_partitions(table))
			follow(lfirst_oid(cell), false, patterns);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

void
tracking_follow(const List *tables)
{
	List *patterns;
	ListCell *cell;

	if (!tables)
		return;
	patterns = tracking_patterns();
	in_progress = true;
	PG_TRY();
	{
		foreach(cell, tables)
			follow(lfirst_oid(cell), false, patterns);
	}
	PG_FINALLY();
	{
		in_progress = false;
	}
	PG_END_TRY();
}
