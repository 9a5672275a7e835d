#include "postgres.h"

#include "access/htup_details.h"
#include "utils/builtins.h"

#include "table/description.h"
#include "table/stored_json.h"
#include "table/template.h"

#define DESCRIPTION_FORMAT 1

const char *const route_role_fields[ROLE_COUNT] = {"payload_column", "key_column", "headers_column",
												   "partition_column", "timestamp_column"};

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
		header->header = stored_json_string(name);
		header->column = stored_json_string(json_value(scan));
		list = lappend(list, header);
	}
	if (scan->failed)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid header_columns"),
				errhint("Write a JSON object from header names, other than " HEADER_ID
						", to column names, such as {\"type\": \"event_type\"}."));
	return list;
}

static void
check_format(const Route *route)
{
	if (route->format && strcmp(route->format, ROUTE_FORMAT_AVRO) != 0 &&
		strcmp(route->format, ROUTE_FORMAT_AVRO_IGNORE_UNKNOWN) != 0 &&
		strcmp(route->format, ROUTE_FORMAT_JSON_SCHEMA) != 0)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("an outbox's format cannot be \"%s\"", route->format),
			errhint(
				"It can be raw, avro or json_schema. The format avro_ignore_unknown is avro without the members that a schema lacks."));
	if (route->subject && (!route->format || !subject_is_legal(bytes_of(route->subject))))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg(route->format ? "invalid subject" : "the format raw has no subject"),
				errhint(route->format ? SUBJECT_RULE "." : "Leave it out."));
	if (route->subject && strstr(route->subject, "${"))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a subject is not a template"), errhint("Leave it out for <topic>-value."));
	if (route->format && route->automatic)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("an automatic route cannot have a format"),
				errhint("Call pglsn_kafka.set_format()."));
}

Route *
route_parse(const char *json)
{
	JsonScan scan = stored_json_open(json);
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
			route->topic = parse_topic(stored_json_string(value));
		else if (JSON_IS(name, "format"))
			route->format = JSON_IS(value, "raw") ? NULL : stored_json_string(value);
		else if (JSON_IS(name, "subject"))
			route->subject = stored_json_string(value);
		else if (JSON_IS(name, "automatic"))
			route->automatic = JSON_IS(value, "true");
		else if (JSON_IS(name, "of_view"))
			route->of_view = JSON_IS(value, "true");
		for (int role = 0; role < ROLE_COUNT; role++)
			if (bytes_equal(name, bytes_of(route_role_fields[role])))
				route->columns[role] = stored_json_string(value);
	}
	if (!json_finished(&scan) || !route->topic || !route->columns[ROLE_PAYLOAD])
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a route needs a topic and a payload column"),
				errhint("Leave them out of add_route() to use the columns topic and payload."));
	check_format(route);
	return route;
}

static void
parse_columns(JsonScan *scan, Description *description)
{
	int room = 8;

	description->columns = palloc(sizeof(RowColumn) * room);
	description->column_count = 0;
	json_open(scan, '[');
	while (json_next_element(scan))
	{
		RowColumn column = {0};
		Bytes name;

		json_open(scan, '{');
		while (json_next_member(scan, &name))
			if (JSON_IS(name, "name"))
				column.name = stored_json_string(json_value(scan));
			else
				column.type = (Oid) json_digits(json_value(scan), 10);
		if (description->column_count == MaxHeapAttributeNumber)
		{
			scan->failed = true;
			return;
		}
		if (description->column_count == room)
			description->columns = repalloc(description->columns, sizeof(RowColumn) * (room *= 2));
		description->columns[description->column_count++] = column;
	}
}

static void
parse_former_names(JsonScan *scan, Description *description)
{
	json_open(scan, '[');
	while (json_next_element(scan))
	{
		FormerName *former = palloc0(sizeof(FormerName));
		Bytes name;

		json_open(scan, '{');
		while (json_next_member(scan, &name))
			if (JSON_IS(name, "name"))
				former->name = stored_json_string(json_value(scan));
			else if (JSON_IS(name, "transaction"))
				former->transaction = json_digits(json_value(scan), 10);
			else
				former->reference = (uint16) json_digits(json_value(scan), 10);
		scan->failed |= !former->name;
		description->former_names = lappend(description->former_names, former);
	}
}

static List *
parse_inputs(JsonScan *scan)
{
	List *inputs = NIL;

	json_open(scan, '[');
	while (json_next_element(scan))
	{
		ViewInput *input = palloc0(sizeof(ViewInput));
		Bytes name;

		json_open(scan, '{');
		while (json_next_member(scan, &name))
		{
			Bytes value = json_value(scan);

			if (JSON_IS(name, "name"))
				input->name = stored_json_string(value);
			else if (JSON_IS(name, "type"))
				input->type = (Oid) json_digits(value, 10);
			else if (JSON_IS(name, "number"))
				input->number = (uint16) json_digits(value, 10);
			else if (JSON_IS(name, "not_null"))
				input->not_null = JSON_IS(value, "true");
		}
		scan->failed |= !input->name || list_length(inputs) == MaxHeapAttributeNumber;
		inputs = lappend(inputs, input);
	}
	return inputs;
}

static ViewQuery *
parse_query(JsonScan *scan)
{
	ViewQuery *query = palloc0(sizeof(ViewQuery));
	Bytes name;

	json_open(scan, '{');
	while (json_next_member(scan, &name))
	{
		Bytes value;

		if (JSON_IS(name, "inputs"))
		{
			query->inputs = parse_inputs(scan);
			continue;
		}
		value = json_value(scan);
		if (JSON_IS(name, "table"))
			query->table = (Oid) json_digits(value, 10);
		else if (JSON_IS(name, "text"))
			query->text = stored_json_string(value);
		else if (JSON_IS(name, "table_name"))
			query->table_name = stored_json_string(value);
		else if (JSON_IS(name, "definition"))
			query->definition = stored_json_string(value);
		else if (JSON_IS(name, "passed_topic"))
			query->passed_topic = stored_json_string(value);
		else if (JSON_IS(name, "passed_payload"))
			query->passed_payload = stored_json_string(value);
	}
	scan->failed |= !query->text || !query->definition;
	return query;
}

/* False unless the member is one that holds others. */
static bool
parse_container(JsonScan *scan, Bytes name, Description *description)
{
	if (JSON_IS(name, "columns"))
		parse_columns(scan, description);
	else if (JSON_IS(name, "former_names"))
		parse_former_names(scan, description);
	else if (JSON_IS(name, "query"))
		description->query = parse_query(scan);
	else if (JSON_IS(name, "filter"))
		description->filter = parse_query(scan);
	else if (JSON_IS(name, "capture"))
		description->capture = capture_read(scan);
	else if (JSON_IS(name, "identity"))
	{
		description->is_captured = true;
		if ((description->has_full_identity = json_peek(scan) == '"'))
			json_value(scan);
		else
			description->identity = stored_json_read_names(scan);
	}
	else
		return false;
	return true;
}

Description *
description_parse(Oid table, const char *json)
{
	JsonScan scan = stored_json_open(json);
	Description *description = palloc0(sizeof(Description));
	uint64 format = 0;
	char *stand_in = NULL;
	Bytes name;

	description->table.oid = table;
	while (json_next_member(&scan, &name))
	{
		Bytes value;

		if (parse_container(&scan, name, description))
			continue;
		value = json_value(&scan);
		if (JSON_IS(name, "format"))
			format = json_digits(value, 10);
		else if (JSON_IS(name, "schema"))
			description->table.schema = stored_json_string(value);
		else if (JSON_IS(name, "name"))
			description->table.name = stored_json_string(value);
		else if (JSON_IS(name, "parent"))
			description->parent = (Oid) json_digits(value, 10);
		else if (JSON_IS(name, "unlogged"))
			description->unlogged = JSON_IS(value, "true");
		else if (JSON_IS(name, "view"))
			description->is_matview = JSON_IS(value, "true");
		else if (JSON_IS(name, "route") && value.data)
			description->route = route_parse(stored_json_string(value));
		else if (JSON_IS(name, "listed_as"))
			description->listed_as = stored_json_string(value);
		else if (JSON_IS(name, "stand_in"))
			stand_in = stored_json_string(value);
	}
	if (description->route)
		description->route->stand_in = stand_in;
	if (!json_finished(&scan) || format != DESCRIPTION_FORMAT || !description->table.schema ||
		!description->table.name)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("the stored description of table %u is in an unknown format", table),
				errhint("Install the version of pglsn_kafka that wrote it, or a later one."));
	return description;
}

char *
route_print(const Route *route)
{
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	appendStringInfo(&json, "{\"automatic\":%s", route->automatic ? "true" : "false");
	if (route->of_view)
		appendStringInfoString(&json, ",\"of_view\":true");
	stored_json_print(&json, "topic", template_print(route->topic));
	for (int role = 0; role < ROLE_COUNT; role++)
		stored_json_print(&json, route_role_fields[role], route->columns[role]);
	if (route->format)
	{
		stored_json_print(&json, "format", route->format);
		stored_json_print(&json, "subject", route->subject);
	}
	if (route->header_columns)
	{
		appendStringInfoString(&json, ",\"header_columns\":{");
		foreach(cell, route->header_columns)
			stored_json_print(&json, ((HeaderColumn *) lfirst(cell))->header,
							  ((HeaderColumn *) lfirst(cell))->column);
		appendStringInfoChar(&json, '}');
	}
	appendStringInfoChar(&json, '}');
	return json.data;
}

static void
print_former_names(StringInfo json, const List *names)
{
	appendStringInfoString(json, ",\"former_names\":[");
	for (int i = 0; i < list_length(names); i++)
	{
		const FormerName *former = list_nth(names, i);

		appendStringInfo(json, "%s{\"reference\":%d,\"transaction\":" UINT64_FORMAT, i ? "," : "",
						 former->reference, former->transaction);
		stored_json_print(json, "name", former->name);
		appendStringInfoChar(json, '}');
	}
	appendStringInfoChar(json, ']');
}

static void
print_query(StringInfo json, const char *member, const ViewQuery *query)
{
	appendStringInfo(json, ",\"%s\":{\"table\":%u", member, query->table);
	stored_json_print(json, "table_name", query->table_name);
	stored_json_print(json, "text", query->text);
	stored_json_print(json, "definition", query->definition);
	stored_json_print(json, "passed_topic", query->passed_topic);
	stored_json_print(json, "passed_payload", query->passed_payload);
	appendStringInfoString(json, ",\"inputs\":[");
	for (int i = 0; i < list_length(query->inputs); i++)
	{
		const ViewInput *input = list_nth(query->inputs, i);

		appendStringInfo(json, "%s{\"number\":%d,\"type\":%u,\"not_null\":%s", i ? "," : "",
						 input->number, input->type, input->not_null ? "true" : "false");
		stored_json_print(json, "name", input->name);
		appendStringInfoChar(json, '}');
	}
	appendStringInfoString(json, "]}");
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
	stored_json_print(&json, "schema", description->table.schema);
	stored_json_print(&json, "name", description->table.name);
	if (description->former_names)
		print_former_names(&json, description->former_names);
	if (description->route && description->route->stand_in)
		stored_json_print(&json, "stand_in", description->route->stand_in);
	if (description->listed_as)
		stored_json_print(&json, "listed_as", description->listed_as);
	if (description->is_matview)
		appendStringInfoString(&json, ",\"view\":true");
	if (description->query)
		print_query(&json, "query", description->query);
	if (description->capture)
		appendStringInfo(&json, ",\"capture\":%s", capture_print(description->capture));
	if (description->filter)
		print_query(&json, "filter", description->filter);
	if (description->has_full_identity)
		stored_json_print(&json, "identity", "full");
	else if (description->is_captured)
		stored_json_print_names(&json, "identity", description->identity);
	appendStringInfoString(&json, ",\"columns\":[");
	for (int i = 0; i < description->column_count; i++)
	{
		appendStringInfo(&json, "%s{\"type\":%u", i ? "," : "", description->columns[i].type);
		stored_json_print(&json, "name", description->columns[i].name);
		appendStringInfoChar(&json, '}');
	}
	appendStringInfoString(&json, "]}");
	return json.data;
}

void
description_take_table_name(Description *view, const Description *recorded)
{
	if (view->query && view->query->definition && recorded && recorded->query &&
		strcmp(view->query->definition, recorded->query->definition) == 0)
		view->query->table_name = recorded->query->table_name;
}

void
description_take_past(Description *table, const Description *recorded)
{
	table->former_names = recorded ? recorded->former_names : NIL;
	description_take_table_name(table, recorded);
	if (recorded)
		table->listed_as = recorded->listed_as;
	if (recorded && table->capture && table->capture->filter)
		table->filter = recorded->filter;
	if (table->route)
		table->route->stand_in = recorded && recorded->route ? recorded->route->stand_in : NULL;
}

const Description *
description_find_captured(const List *lineage)
{
	ListCell *cell;

	foreach(cell, lineage)
		if (((const Description *) lfirst(cell))->capture)
			return lfirst(cell);
	return NULL;
}

int
columns_find(const RowColumn *columns, int count, const char *name)
{
	for (int i = 0; i < count; i++)
		if (columns[i].name && strcmp(columns[i].name, name) == 0)
			return i;
	return -1;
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

const char *
route_missing_column(Route *route, const RowColumn *columns, int count)
{
	List *references = route_references(route);
	ListCell *cell;

	foreach(cell, references)
		if (columns_find(columns, count, *(char **) lfirst(cell)) < 0)
			return *(char **) lfirst(cell);
	return NULL;
}

char *
description_name(const Description *table)
{
	return quote_qualified_identifier(table->table.schema, table->table.name);
}

bool
description_is_from_same_major(const ViewQuery *a, const ViewQuery *b)
{
	return atoi(a->definition) == atoi(b->definition);
}

const char *
description_noun(const Description *table)
{
	return table->query ? "view" : "table";
}

const RowColumn *
description_column(const Description *table, const char *name)
{
	int at = name ? columns_find(table->columns, table->column_count, name) : -1;

	return at >= 0 ? &table->columns[at] : NULL;
}
