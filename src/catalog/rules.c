#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "catalog/rules.h"
#include "catalog/template.h"

char *
description_name(const Description *table)
{
	return quote_qualified_identifier(table->table.schema, table->table.name);
}

const RowColumn *
description_column(const Description *table, const char *name)
{
	int at = name ? columns_find(table->columns, table->column_count, name) : -1;

	return at >= 0 ? &table->columns[at] : NULL;
}

bool
columns_are_standard(const RowColumn *columns, int count)
{
	return columns_find(columns, count, "topic") >= 0 &&
		   columns_find(columns, count, "payload") >= 0;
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
	int headers = columns_find(columns, count, "headers");
	const char *problem;

	route->automatic = true;
	route->topic = template_parse("${topic}", &problem);
	route->columns[ROLE_PAYLOAD] = "payload";
	if (columns_find(columns, count, "key") >= 0)
		route->columns[ROLE_KEY] = "key";
	if (headers >= 0 && suits(ROLE_HEADERS, columns[headers].type))
		route->columns[ROLE_HEADERS] = "headers";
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
	ListCell *cell;

	foreach(cell, route_references(route))
	{
		const char *column = *(char **) lfirst(cell);

		if (!description_column(table, column))
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("table %s has no column \"%s\" for its route", name, column),
					errhint("Name columns exactly, without quotes, in pglsn_kafka.add_route()."));
	}
	for (int role = 0; role < ROLE_COUNT; role++)
	{
		const char *column = route->columns[role];
		const RowColumn *found = description_column(table, column);

		if (found && !suits(role, found->type))
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("column \"%s\" of table %s cannot be its route's %s", column, name,
						   route_role_fields[role]),
					errhint("That column must be %s.", wanted[role]));
	}
}

Route *
route_resolve(const List *lineage, const List *patterns, const RowColumn *columns, int count)
{
	TableMatch match = TABLE_MATCH_NONE;
	ListCell *cell;

	foreach(cell, lineage)
	{
		Description *link = lfirst(cell);

		if (link->route)
			return link->route;
		match = Max(match, table_list_match(patterns, link->table.schema, link->table.name));
	}
	if (match == TABLE_MATCH_LITERAL ||
		(match == TABLE_MATCH_WILDCARD && columns_are_standard(columns, count)))
		return route_standard(columns, count);
	return NULL;
}
