#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/json.h"

#include "route/description.h"
#include "route/headers.h"
#include "route/template.h"
#include "text/json_scan.h"

#define DESCRIPTION_FORMAT 1

static const char *const role_fields[ROLE_COUNT] = {
	"payload_column", "key_column", "headers_column", "partition_column", "timestamp_column"};

static char *
string_of(Bytes bytes)
{
	return bytes.data ? pnstrdup(bytes.data, bytes.length) : NULL;
}

static JsonScan
open_object(const char *json)
{
	JsonScan scan = json_scan(pstrdup(json), strlen(json));

	json_open(&scan, '{');
	return scan;
}

static List *
parse_topic(const char *text)
{
	const char *problem;
	List *parts = template_parse(text ? text : "", &problem);

	if (!parts)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid topic template \"%s\"", text ? text : ""), errdetail("%s", problem),
				errhint("Write a topic with ${column} where a column's value belongs."));
	return parts;
}

static List *
parse_header_columns(JsonScan *scan)
{
	List *list = NIL;
	Bytes name;

	if (json_peek(scan) == 'n' && !json_value(scan).data)
		return NIL;
	json_open(scan, '{');
	while (json_next_member(scan, &name))
	{
		HeaderColumn *header = palloc(sizeof(HeaderColumn));

		scan->failed |= json_peek(scan) != '"' || JSON_IS(name, HEADER_ID);
		header->header = string_of(name);
		header->column = string_of(json_value(scan));
		list = lappend(list, header);
	}
	if (scan->failed)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid header_columns"),
				errhint("Write a JSON object from header names, other than " HEADER_ID
						", to column names, such as {\"type\": \"event_type\"}."));
	return list;
}

Route *
route_parse(const char *json)
{
	JsonScan scan = open_object(json);
	Route *route = palloc0(sizeof(Route));
	Bytes name;

	while (json_next_member(&scan, &name))
	{
		Bytes value;

		if (JSON_IS(name, "header_columns"))
		{
			route->header_columns = parse_header_columns(&scan);
			continue;
		}
		value = json_value(&scan);
		if (JSON_IS(name, "topic"))
			route->topic = parse_topic(string_of(value));
		else if (JSON_IS(name, "automatic"))
			route->automatic = JSON_IS(value, "true");
		for (int role = 0; role < ROLE_COUNT; role++)
			if (bytes_equal(name, bytes_of(role_fields[role])))
				route->columns[role] = string_of(value);
	}
	if (!json_finished(&scan) || !route->topic || !route->columns[ROLE_PAYLOAD])
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a route needs a topic and a payload column"),
				errhint("Leave them out of add_route() to use the columns topic and payload."));
	return route;
}

static void
parse_columns(JsonScan *scan, Description *description)
{
	int room = 8;

	description->columns = palloc(sizeof(RowColumn) * room);
	json_open(scan, '[');
	while (json_next_element(scan))
	{
		RowColumn column = {0};
		Bytes name;

		json_open(scan, '{');
		while (json_next_member(scan, &name))
			if (JSON_IS(name, "name"))
				column.name = string_of(json_value(scan));
			else
				column.type = (Oid) json_digits(json_value(scan), 10);
		if (description->column_count == room)
			description->columns = repalloc(description->columns, sizeof(RowColumn) * (room *= 2));
		description->columns[description->column_count++] = column;
	}
}

Description *
description_parse(Oid table, const char *json)
{
	JsonScan scan = open_object(json);
	Description *description = palloc0(sizeof(Description));
	uint64 format = 0;
	Bytes name;

	description->table.oid = table;
	while (json_next_member(&scan, &name))
	{
		Bytes value;

		if (JSON_IS(name, "columns"))
		{
			parse_columns(&scan, description);
			continue;
		}
		value = json_value(&scan);
		if (JSON_IS(name, "format"))
			format = json_digits(value, 10);
		else if (JSON_IS(name, "schema"))
			description->table.schema = string_of(value);
		else if (JSON_IS(name, "name"))
			description->table.name = string_of(value);
		else if (JSON_IS(name, "parent"))
			description->parent = (Oid) json_digits(value, 10);
		else if (JSON_IS(name, "unlogged"))
			description->unlogged = JSON_IS(value, "true");
		else if (JSON_IS(name, "route") && value.data)
			description->route = route_parse(string_of(value));
	}
	if (!json_finished(&scan) || format != DESCRIPTION_FORMAT || !description->table.schema ||
		!description->table.name)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("the stored description of table %u is in an unknown format", table),
				errhint("Install the version of pglsn_kafka that wrote it, or a later one."));
	return description;
}

static void
print_member(StringInfo json, const char *name, const char *value)
{
	if (json->data[json->len - 1] != '{')
		appendStringInfoChar(json, ',');
	escape_json(json, name);
	appendStringInfoChar(json, ':');
	if (value)
		escape_json(json, value);
	else
		appendStringInfoString(json, "null");
}

char *
route_print(const Route *route)
{
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	appendStringInfo(&json, "{\"automatic\":%s", route->automatic ? "true" : "false");
	print_member(&json, "topic", template_print(route->topic));
	for (int role = 0; role < ROLE_COUNT; role++)
		print_member(&json, role_fields[role], route->columns[role]);
	if (route->header_columns)
	{
		appendStringInfoString(&json, ",\"header_columns\":{");
		foreach(cell, route->header_columns)
			print_member(&json, ((HeaderColumn *) lfirst(cell))->header,
						 ((HeaderColumn *) lfirst(cell))->column);
		appendStringInfoChar(&json, '}');
	}
	appendStringInfoChar(&json, '}');
	return json.data;
}

char *
description_print(const Description *description)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfo(&json, "{\"format\":%d,\"parent\":%u,\"unlogged\":%s,\"route\":%s",
					 DESCRIPTION_FORMAT, description->parent,
					 description->unlogged ? "true" : "false",
					 description->route ? route_print(description->route) : "null");
	print_member(&json, "schema", description->table.schema);
	print_member(&json, "name", description->table.name);
	appendStringInfoString(&json, ",\"columns\":[");
	for (int i = 0; i < description->column_count; i++)
	{
		appendStringInfo(&json, "%s{\"type\":%u", i ? "," : "", description->columns[i].type);
		print_member(&json, "name", description->columns[i].name);
		appendStringInfoChar(&json, '}');
	}
	appendStringInfoString(&json, "]}");
	return json.data;
}

int
columns_find(const RowColumn *columns, int count, const char *name)
{
	for (int i = 0; i < count; i++)
		if (columns[i].name && strcmp(columns[i].name, name) == 0)
			return i;
	return -1;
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

	route->automatic = true;
	route->topic = parse_topic("${topic}");
	route->columns[ROLE_PAYLOAD] = "payload";
	if (columns_find(columns, count, "key") >= 0)
		route->columns[ROLE_KEY] = "key";
	if (headers >= 0 && suits(ROLE_HEADERS, columns[headers].type))
		route->columns[ROLE_HEADERS] = "headers";
	return route;
}

List *
route_references(Route *route)
{
	List *references = NIL;
	ListCell *cell;

	foreach(cell, route->topic)
		if (((TemplatePart *) lfirst(cell))->is_column)
			references = lappend(references, &((TemplatePart *) lfirst(cell))->text);
	for (int role = 0; role < ROLE_COUNT; role++)
		if (route->columns[role])
			references = lappend(references, &route->columns[role]);
	foreach(cell, route->header_columns)
		references = lappend(references, &((HeaderColumn *) lfirst(cell))->column);
	return references;
}

void
route_validate(Route *route, const Description *table)
{
	static const char *const wanted[ROLE_COUNT] = {
		[ROLE_HEADERS] = "json, jsonb or text",
		[ROLE_PARTITION] = "an integer",
		[ROLE_TIMESTAMP] = "timestamptz, timestamp, date, or bigint milliseconds since 1970"};
	const char *name = quote_qualified_identifier(table->table.schema, table->table.name);
	ListCell *cell;

	foreach(cell, route_references(route))
	{
		const char *column = *(char **) lfirst(cell);

		if (columns_find(table->columns, table->column_count, column) < 0)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("table %s has no column \"%s\" for its route", name, column),
					errhint("Name columns exactly, without quotes, in pglsn_kafka.add_route()."));
	}
	for (int role = 0; role < ROLE_COUNT; role++)
	{
		const char *column = route->columns[role];
		int at = column ? columns_find(table->columns, table->column_count, column) : -1;

		if (at >= 0 && !suits(role, table->columns[at].type))
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("column \"%s\" of table %s cannot be its route's %s", column, name,
						   role_fields[role]),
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
