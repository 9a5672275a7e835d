#include "postgres.h"

#include "utils/json.h"

#include "table/stored_json.h"

JsonScan
stored_json_open(const char *json)
{
	JsonScan scan = json_scan(pstrdup(json), strlen(json));

	json_open(&scan, '{');
	return scan;
}

char *
stored_json_string(Bytes value)
{
	return value.data ? pnstrdup(value.data, value.length) : NULL;
}

List *
stored_json_read_names(JsonScan *scan)
{
	List *names = NIL;

	if (json_peek(scan) == 'n' && !json_value(scan).data)
		return NIL;
	for (json_open(scan, '['); json_next_element(scan);)
	{
		char *name;

		scan->failed |= json_peek(scan) != '"';
		if ((name = stored_json_string(json_value(scan))))
			names = lappend(names, name);
	}
	return names;
}

static void
begin_member(StringInfo json, const char *name)
{
	if (json->data[json->len - 1] != '{')
		appendStringInfoChar(json, ',');
	escape_json(json, name);
	appendStringInfoChar(json, ':');
}

void
stored_json_print(StringInfo json, const char *name, const char *value)
{
	begin_member(json, name);
	if (value)
		escape_json(json, value);
	else
		appendStringInfoString(json, "null");
}

void
stored_json_print_names(StringInfo json, const char *name, const List *names)
{
	begin_member(json, name);
	for (int i = 0; i < list_length(names); i++)
	{
		appendStringInfoChar(json, i ? ',' : '[');
		escape_json(json, list_nth(names, i));
	}
	appendStringInfoString(json, names ? "]" : "null");
}

int
names_find(const List *names, const char *name)
{
	for (int i = 0; i < list_length(names); i++)
		if (strcmp(list_nth(names, i), name) == 0)
			return i;
	return -1;
}

bool
names_equal(const List *a, const List *b)
{
	for (int i = 0; i < Min(list_length(a), list_length(b)); i++)
		if (strcmp(list_nth(a, i), list_nth(b, i)) != 0)
			return false;
	return list_length(a) == list_length(b);
}
