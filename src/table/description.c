/*
 * The stored form of descriptions and routes, as tables for table/stored_json.h, and small
 * questions about both. Every earlier release's descriptions may still be in the WAL, and must stay
 * readable.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/builtins.h"
#include "utils/json.h"

#include "table/description.h"
#include "table/template.h"
#include "server/problem.h"

#define DESCRIPTION_FORMAT 1

const char *const route_role_fields[ROLE_COUNT] = {"payload_column", "key_column", "headers_column",
												   "partition_column", "timestamp_column"};

static void
read_topic(JsonScan *scan, void *field)
{
	const char *text = stored_json_string(json_value(scan));
	const char *problem;
	List *parts = template_parse(text ? text : "", &problem);

	if (!parts)
		problem_raise(problem_detail(PROBLEM(TEMPLATE_INVALID, text ? text : ""), "%s", problem));
	*(List **) field = parts;
}

static void
print_topic(StringInfo json, const void *field)
{
	escape_json(json, template_print(*(List **) field));
}

static void
read_header_columns(JsonScan *scan, void *field)
{
	List *list = NIL;
	Bytes name;

	if (json_peek(scan) == 'n' && !json_value(scan).data)
		return;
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
		PROBLEM_RAISE(HEADER_COLUMNS_INVALID);
	*(List **) field = list;
}

static void
print_header_columns(StringInfo json, const void *field)
{
	const List *headers = *(List **) field;

	if (!headers)
		return;
	appendStringInfoChar(json, '{');
	foreach_ptr(const HeaderColumn, header, headers)
		stored_json_print(json, header->header, header->column);
	appendStringInfoChar(json, '}');
}

static void
finish_route(void *value, bool is_malformed)
{
	Route *route = value;

	if (is_malformed)
		problem_raise(problem_passing_on(
			PROBLEM(ROUTE_INCOMPLETE), ERRCODE_INVALID_PARAMETER_VALUE, NULL,
			"Leave them out of add_route() to use the columns topic and payload."));
	if (route->format && strcmp(route->format, "raw") == 0)
		route->format = NULL;
	if (route->format && strcmp(route->format, ROUTE_FORMAT_AVRO) != 0 &&
		strcmp(route->format, ROUTE_FORMAT_AVRO_IGNORE_UNKNOWN) != 0 &&
		strcmp(route->format, ROUTE_FORMAT_JSON_SCHEMA) != 0)
		PROBLEM_RAISE(FORMAT_UNKNOWN, route->format);
	if (route->subject && (!route->format || !subject_is_legal(bytes_of(route->subject))))
		problem_raise(route->format ? PROBLEM(SUBJECT_INVALID) : PROBLEM(SUBJECT_FOR_RAW));
	if (route->subject && strstr(route->subject, "${"))
		PROBLEM_RAISE(SUBJECT_IS_TEMPLATE);
	if (route->format && route->automatic)
		PROBLEM_RAISE(AUTOMATIC_ROUTE_FORMAT);
}

/* The names are those of the columns of pglsn_kafka.routes. */
static const StoredMember route_members[] = {
	{"automatic", STORED_BOOL, .offset = offsetof(Route, automatic)},
	{"of_view", STORED_BOOL, offsetof(Route, of_view), .omits_zero = true},
	{"topic", STORED_CUSTOM, offsetof(Route, topic), .is_required = true, .read = read_topic,
	 .print = print_topic},
	{"payload_column", STORED_STRING, offsetof(Route, columns[ROLE_PAYLOAD]), .is_required = true},
	{"key_column", STORED_STRING, .offset = offsetof(Route, columns[ROLE_KEY])},
	{"headers_column", STORED_STRING, .offset = offsetof(Route, columns[ROLE_HEADERS])},
	{"partition_column", STORED_STRING, .offset = offsetof(Route, columns[ROLE_PARTITION])},
	{"timestamp_column", STORED_STRING, .offset = offsetof(Route, columns[ROLE_TIMESTAMP])},
	{"format", STORED_STRING, offsetof(Route, format), .omits_zero = true},
	{"subject", STORED_STRING, offsetof(Route, subject), .omits_zero = true},
	{"header_columns", STORED_CUSTOM, offsetof(Route, header_columns), .read = read_header_columns,
	 .print = print_header_columns},
	{0}};
static const StoredObject stored_route = {sizeof(Route), route_members, finish_route};

Route *
route_parse(const char *json)
{
	return stored_json_parse(&stored_route, json);
}

char *
route_print(const Route *route)
{
	return stored_json_print_object(&stored_route, route);
}

static const StoredMember column_members[] = {
	{"name", STORED_STRING, .offset = offsetof(RowColumn, name)},
	{"type", STORED_OID, .offset = offsetof(RowColumn, type)},
	{0}};
static const StoredObject stored_column = {sizeof(RowColumn), .members = column_members};

static const StoredMember former_name_members[] = {
	{"name", STORED_STRING, offsetof(FormerName, name), .is_required = true},
	{"reference", STORED_UINT16, .offset = offsetof(FormerName, reference)},
	{"transaction", STORED_UINT64, .offset = offsetof(FormerName, transaction)},
	{0}};
static const StoredObject stored_former_name = {sizeof(FormerName), .members = former_name_members};

static const StoredMember input_members[] = {
	{"name", STORED_STRING, offsetof(ViewInput, name), .is_required = true},
	{"number", STORED_UINT16, .offset = offsetof(ViewInput, number)},
	{"type", STORED_OID, .offset = offsetof(ViewInput, type)},
	{"not_null", STORED_BOOL, .offset = offsetof(ViewInput, not_null)},
	{0}};
static const StoredObject stored_input = {sizeof(ViewInput), .members = input_members};

static const StoredMember query_members[] = {
	{"table", STORED_OID, .offset = offsetof(ViewQuery, table)},
	{"table_name", STORED_STRING, .offset = offsetof(ViewQuery, table_name)},
	{"text", STORED_STRING, offsetof(ViewQuery, text), .is_required = true},
	{"definition", STORED_STRING, offsetof(ViewQuery, definition), .is_required = true},
	{"passed_topic", STORED_STRING, .offset = offsetof(ViewQuery, passed_topic)},
	{"passed_payload", STORED_STRING, .offset = offsetof(ViewQuery, passed_payload)},
	{"inputs", STORED_LIST, offsetof(ViewQuery, inputs), .object = &stored_input,
	 .most = MaxHeapAttributeNumber},
	{0}};
static const StoredObject stored_query = {sizeof(ViewQuery), .members = query_members};

static void
read_identity(JsonScan *scan, void *field)
{
	Description *table = field;

	table->is_captured = true;
	if ((table->has_full_identity = json_peek(scan) == '"'))
		json_value(scan);
	else
		table->identity = stored_json_read_names(scan);
}

static void
print_identity(StringInfo json, const void *field)
{
	const Description *table = field;

	if (table->has_full_identity)
		escape_json(json, "full");
	else if (table->is_captured)
		stored_json_append_names(json, table->identity);
}

/* A Description, and the members that its JSON has in another shape or place. */
typedef struct StoredDescription
{
	Description description;
	int format;
	List *columns;
	char *stand_in; /* beside "route", since that is a row of pglsn_kafka.routes */
} StoredDescription;

#define OWN(field) offsetof(StoredDescription, field)
#define AT(field) OWN(description.field)

static const StoredMember description_members[] = {
	{"format", STORED_INT, .offset = OWN(format)},
	{"schema", STORED_STRING, AT(table.schema), .is_required = true},
	{"name", STORED_STRING, AT(table.name), .is_required = true},
	{"parent", STORED_OID, .offset = AT(parent)},
	{"unlogged", STORED_BOOL, .offset = AT(unlogged)},
	{"columns", STORED_LIST, OWN(columns), .object = &stored_column,
	 .most = MaxHeapAttributeNumber},
	{"route", STORED_OBJECT, AT(route), .object = &stored_route},
	{"former_names", STORED_LIST, AT(former_names), .omits_zero = true,
	 .object = &stored_former_name},
	{"stand_in", STORED_STRING, OWN(stand_in), .omits_zero = true},
	{"listed_as", STORED_STRING, AT(listed_as), .omits_zero = true},
	{"view", STORED_BOOL, AT(is_matview), .omits_zero = true},
	{"query", STORED_OBJECT, AT(query), .omits_zero = true, .object = &stored_query},
	{"capture", STORED_OBJECT, AT(capture), .omits_zero = true, .object = &capture_stored},
	{"filter", STORED_OBJECT, AT(filter), .omits_zero = true, .object = &stored_query},
	{"identity", STORED_CUSTOM, OWN(description), .read = read_identity, .print = print_identity},
	{0}};
static const StoredObject stored_description = {sizeof(StoredDescription),
												.members = description_members};

Description *
description_parse(Oid table, const char *json)
{
	StoredDescription *stored = stored_json_parse(&stored_description, json);
	Description *description;

	if (!stored || stored->format != DESCRIPTION_FORMAT)
		PROBLEM_RAISE(DESCRIPTION_UNKNOWN, table);
	description = &stored->description;
	description->table.oid = table;
	description->column_count = list_length(stored->columns);
	description->columns = palloc(sizeof(RowColumn) * description->column_count);
	for (int i = 0; i < description->column_count; i++)
		description->columns[i] = *(RowColumn *) list_nth(stored->columns, i);
	if (description->route)
		description->route->stand_in = stored->stand_in;
	return description;
}

char *
description_print(const Description *description)
{
	StoredDescription stored = {*description, DESCRIPTION_FORMAT,
								.stand_in =
									description->route ? description->route->stand_in : NULL};

	for (int i = 0; i < description->column_count; i++)
		stored.columns = lappend(stored.columns, &description->columns[i]);
	return stored_json_print_object(&stored_description, &stored);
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
	foreach_ptr(const Description, link, lineage)
		if (link->capture)
			return link;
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

	foreach_ptr(TemplatePart, part, route->topic)
		if (part->is_column)
			references = lappend(references, &part->text);
	for (int role = 0; role < ROLE_COUNT; role++)
		if (route->columns[role])
			references = lappend(references, &route->columns[role]);
	foreach_ptr(HeaderColumn, header, route->header_columns)
		references = lappend(references, &header->column);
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
