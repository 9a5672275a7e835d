#include "postgres.h"

#include "catalog/pg_type.h"

#include "table/rules.h"
#include "table/template.h"

/* pg_repack inserts all of a table's rows into one of this name. */
static bool
is_working_copy(const char *schema, const char *table)
{
	const size_t prefix = strlen("table_");

	return strcmp(schema, "repack") == 0 && strncmp(table, "table_", prefix) == 0 &&
		   strspn(table + prefix, "0123456789") == strlen(table + prefix);
}

TableMatch
rules_strength(const TablePattern *pattern)
{
	return pattern->schema && pattern->table ? TABLE_MATCH_LITERAL : TABLE_MATCH_WILDCARD;
}

TableMatch
rules_match(const List *patterns, const char *schema, const char *table)
{
	TableMatch match = TABLE_MATCH_NONE;
	ListCell *cell;

	if (strcmp(schema, EXTENSION_NAME) == 0)
		return TABLE_MATCH_NONE;
	foreach(cell, patterns)
	{
		const TablePattern *pattern = lfirst(cell);

		if ((pattern->schema && strcmp(pattern->schema, schema) != 0) ||
			(pattern->table && strcmp(pattern->table, table) != 0))
			continue;
		if (rules_strength(pattern) == TABLE_MATCH_LITERAL)
			return TABLE_MATCH_LITERAL;
		if (!is_working_copy(schema, table))
			match = TABLE_MATCH_WILDCARD;
	}
	return match;
}

const char *
rules_missing_column(const RowColumn *columns, int count)
{
	if (columns_find(columns, count, STANDARD_TOPIC) < 0)
		return STANDARD_TOPIC;
	return columns_find(columns, count, STANDARD_PAYLOAD) < 0 ? STANDARD_PAYLOAD : NULL;
}

bool
rules_is_standard_column(const char *name)
{
	return strcmp(name, STANDARD_TOPIC) == 0 || strcmp(name, STANDARD_PAYLOAD) == 0 ||
		   strcmp(name, STANDARD_KEY) == 0 || strcmp(name, STANDARD_HEADERS) == 0;
}

bool
rules_list_takes(TableMatch match, const RowColumn *columns, int count)
{
	return match == TABLE_MATCH_LITERAL ||
		   (match == TABLE_MATCH_WILDCARD && !rules_missing_column(columns, count));
}

bool
rules_skips_matview(const List *patterns, const TableName *name)
{
	return rules_match(patterns, name->schema, name->name) == TABLE_MATCH_WILDCARD;
}

Route *
rules_resolve(const List *lineage, const List *patterns, const RowColumn *columns, int count)
{
	TableMatch match = TABLE_MATCH_NONE;
	ListCell *cell;

	foreach(cell, lineage)
	{
		Description *link = lfirst(cell);

		if (link->route)
			return link->route;
		match = Max(match, rules_match(patterns, link->table.schema, link->table.name));
	}
	return rules_list_takes(match, columns, count) ? route_standard(columns, count) : NULL;
}

bool
rules_has_automatic_route(const Description *table)
{
	return table && table->route && table->route->automatic;
}

static bool
repeats_table(const ViewQuery *query, const List *lineage, const List *patterns)
{
	const Description *table = lineage ? linitial(lineage) : NULL;
	const Route *route =
		table ? rules_resolve(lineage, patterns, table->columns, table->column_count) : NULL;

	if (rules_has_automatic_route(table))
		return true;
	return route && query->passed_topic && query->passed_payload &&
		   strcmp(template_print(route->topic), psprintf("${%s}", query->passed_topic)) == 0 &&
		   strcmp(route->columns[ROLE_PAYLOAD], query->passed_payload) == 0;
}

Route *
rules_resolve_view(const Description *view, const List *lineage, const List *patterns)
{
	if (view->route && !view->route->automatic)
		return view->route;
	if ((!view->route && !rules_is_listed(view, patterns)) ||
		repeats_table(view->query, lineage, patterns))
		return NULL;
	return view->route ? view->route : route_standard(view->columns, view->column_count);
}

bool
rules_is_listed(const Description *table, const List *patterns)
{
	return !rules_missing_column(table->columns, table->column_count) &&
		   rules_match(patterns, table->table.schema, table->table.name) >=
			   (table->query ? TABLE_MATCH_LITERAL : TABLE_MATCH_WILDCARD);
}

bool
rules_is_relayed(const Description *table, const List *patterns, FindTable find)
{
	for (; table; table = find(table->parent))
		if (table->route || rules_is_listed(table, patterns))
			return true;
	return false;
}

Route *
rules_own_route(const Description *table, const List *patterns, FindTable find)
{
	if (table->route || !rules_is_listed(table, patterns) ||
		rules_is_relayed(find(table->parent), patterns, find))
		return table->route;
	return route_standard(table->columns, table->column_count);
}

bool
rules_could_be_relayed(const Description *table, FindTable find)
{
	return table->route || table->capture ||
		   !rules_missing_column(table->columns, table->column_count) || find(table->parent);
}

static bool
suits(ColumnRole role, Oid type)
{
	/* Such a column is refused for a reason of its own. */
	if (type == VIRTUAL_COLUMN)
		return true;
	switch (role)
	{
		case ROLE_HEADERS:
			return type == JSONBOID || type == JSONOID || type == TEXTOID || type == VARCHAROID;
		case ROLE_PARTITION:
			return type == INT2OID || type == INT4OID || type == INT8OID;
		case ROLE_TIMESTAMP:
			return type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID ||
				   type == INT8OID;
		default:
			return true;
	}
}

Route *
route_standard(const RowColumn *columns, int count)
{
	Route *route = palloc0(sizeof(Route));
	int headers = columns_find(columns, count, STANDARD_HEADERS);
	const char *problem;

	route->automatic = true;
	route->topic = template_parse("${" STANDARD_TOPIC "}", &problem);
	route->columns[ROLE_PAYLOAD] = STANDARD_PAYLOAD;
	if (columns_find(columns, count, STANDARD_KEY) >= 0)
		route->columns[ROLE_KEY] = STANDARD_KEY;
	if (headers >= 0 && suits(ROLE_HEADERS, columns[headers].type))
		route->columns[ROLE_HEADERS] = STANDARD_HEADERS;
	return route;
}

void
route_validate(Route *route, const Description *table)
{
	static const char *const wanted[ROLE_COUNT] = {
		[ROLE_HEADERS] = "json, jsonb or text",
		[ROLE_PARTITION] = "an integer",
		[ROLE_TIMESTAMP] = "timestamptz, timestamp, date, or bigint milliseconds since 1970"};
	const char *name = description_name(table);
	const char *missing = route_missing_column(route, table->columns, table->column_count);

	if (missing)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("%s %s has no column \"%s\" for its route", description_noun(table), name,
					   missing),
				errhint("Name columns exactly, without quotes, in pglsn_kafka.add_route()."));
	for (int role = 0; role < ROLE_COUNT; role++)
	{
		const char *column = route->columns[role];
		const RowColumn *found = description_column(table, column);

		if (found && !suits(role, found->type))
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("column \"%s\" of %s %s cannot be its route's %s", column,
						   description_noun(table), name, route_role_fields[role]),
					errhint("That column must be %s.", wanted[role]));
	}
}
