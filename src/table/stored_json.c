/*
 * A mistake in the JSON is noted in JsonScan.failed, after which the scanner yields nothing more.
 * So reading runs on to its end without checks, and only the outermost call looks at the outcome.
 */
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

/* Takes the next value if it is null. */
static bool
take_null(JsonScan *scan)
{
	return json_peek(scan) == 'n' && !json_value(scan).data;
}

static List *
read_strings(JsonScan *scan, bool allows_null)
{
	List *strings = NIL;

	if (take_null(scan))
		return NIL;
	for (json_open(scan, '['); json_next_element(scan);)
	{
		char *string;

		scan->failed |= json_peek(scan) != '"' && !allows_null;
		if ((string = stored_json_string(json_value(scan))) || allows_null)
			strings = lappend(strings, string);
	}
	return strings;
}

List *
stored_json_read_names(JsonScan *scan)
{
	return read_strings(scan, false);
}

static void *read_object(JsonScan *scan, const StoredObject *object);

static List *
read_list(JsonScan *scan, const StoredObject *object, int most)
{
	List *values = NIL;

	for (json_open(scan, '['); json_next_element(scan);)
	{
		values = lappend(values, read_object(scan, object));
		scan->failed |= most > 0 && list_length(values) > most;
	}
	return values;
}

static void
read_member(JsonScan *scan, const StoredMember *member, void *field)
{
	Bytes word;

	switch (member->kind)
	{
		case STORED_STRING:
		case STORED_JSON:
			*(char **) field = stored_json_string(json_value(scan));
			break;
		case STORED_BOOL:
			word = json_value(scan);
			*(bool *) field = JSON_IS(word, "true");
			break;
		case STORED_INT:
			word = json_value(scan);
			*(int *) field = word.data ? (int) strtol(stored_json_string(word), NULL, 10) : 0;
			break;
		case STORED_UINT16:
			*(int *) field = (uint16) json_digits(json_value(scan), 10);
			break;
		case STORED_OID:
			*(Oid *) field = (Oid) json_digits(json_value(scan), 10);
			break;
		case STORED_UINT64:
			*(uint64 *) field = json_digits(json_value(scan), 10);
			break;
		case STORED_NAMES:
		case STORED_TEXTS:
			*(List **) field = read_strings(scan, member->kind == STORED_TEXTS);
			break;
		case STORED_OBJECT:
			*(void **) field = read_object(scan, member->object);
			break;
		case STORED_LIST:
			*(List **) field = read_list(scan, member->object, member->most);
			break;
		case STORED_CUSTOM:
			member->read(scan, field);
			break;
	}
}

static void *
read_object(JsonScan *scan, const StoredObject *object)
{
	const StoredMember *members = object->members;
	char *value = palloc0(object->size);
	uint32 found = 0;
	Bytes name;

	for (json_open(scan, '{'); json_next_member(scan, &name);)
	{
		int i = 0;

		while (members[i].name && !bytes_equal(name, bytes_of(members[i].name)))
			i++;
		if (!members[i].name)
			json_value(scan);
		else if (members[i].kind == STORED_CUSTOM || !take_null(scan))
		{
			Assert(i < 32);
			read_member(scan, &members[i], value + members[i].offset);
			found |= 1U << i;
		}
	}
	for (int i = 0; members[i].name; i++)
		scan->failed |= members[i].is_required && !(found & 1U << i);
	if (object->finish)
		object->finish(value, scan->failed);
	return value;
}

void *
stored_json_parse(const StoredObject *object, const char *json)
{
	JsonScan scan = json_scan(pstrdup(json), strlen(json));
	void *value = read_object(&scan, object);

	return json_finished(&scan) ? value : NULL;
}

List *
stored_json_parse_list(const StoredObject *object, const char *json)
{
	JsonScan scan = json_scan(pstrdup(json), strlen(json));
	List *values = read_list(&scan, object, 0);

	return json_finished(&scan) ? values : NIL;
}

static void
begin_member(StringInfo json, const char *name)
{
	if (json->data[json->len - 1] != '{')
		appendStringInfoChar(json, ',');
	escape_json(json, name);
	appendStringInfoChar(json, ':');
}

static void
append_string(StringInfo json, const char *string)
{
	if (string)
		escape_json(json, string);
	else
		appendStringInfoString(json, "null");
}

void
stored_json_append_names(StringInfo json, const List *names)
{
	for (int i = 0; i < list_length(names); i++)
	{
		appendStringInfoChar(json, i ? ',' : '[');
		append_string(json, list_nth(names, i));
	}
	appendStringInfoString(json, names ? "]" : "null");
}

void
stored_json_print(StringInfo json, const char *name, const char *value)
{
	begin_member(json, name);
	append_string(json, value);
}

void
stored_json_print_names(StringInfo json, const char *name, const List *names)
{
	begin_member(json, name);
	stored_json_append_names(json, names);
}

static void append_object(StringInfo json, const StoredObject *object, const void *value);

static void
append_list(StringInfo json, const StoredObject *object, const List *values)
{
	appendStringInfoChar(json, '[');
	for (int i = 0; i < list_length(values); i++)
	{
		appendStringInfoString(json, i ? "," : "");
		append_object(json, object, list_nth(values, i));
	}
	appendStringInfoChar(json, ']');
}

/* Returns whether the field is other than zero. */
static bool
append_value(StringInfo json, const StoredMember *member, const void *field)
{
	switch (member->kind)
	{
		case STORED_BOOL:
			appendStringInfoString(json, *(bool *) field ? "true" : "false");
			return *(bool *) field;
		case STORED_INT:
		case STORED_UINT16:
			appendStringInfo(json, "%d", *(int *) field);
			return *(int *) field != 0;
		case STORED_OID:
			appendStringInfo(json, "%u", *(Oid *) field);
			return *(Oid *) field != 0;
		case STORED_UINT64:
			appendStringInfo(json, UINT64_FORMAT, *(uint64 *) field);
			return *(uint64 *) field != 0;
		case STORED_CUSTOM:
			member->print(json, field);
			return true;
		case STORED_STRING:
			append_string(json, *(char **) field);
			break;
		case STORED_JSON:
			appendStringInfoString(json, *(char **) field ? *(char **) field : "null");
			break;
		case STORED_NAMES:
		case STORED_TEXTS:
			stored_json_append_names(json, *(List **) field);
			break;
		case STORED_OBJECT:
			append_object(json, member->object, *(void **) field);
			break;
		case STORED_LIST:
			append_list(json, member->object, *(List **) field);
			break;
	}
	return *(void **) field != NULL;
}

static void
append_object(StringInfo json, const StoredObject *object, const void *value)
{
	appendStringInfoString(json, value ? "{" : "null");
	for (const StoredMember *member = object->members; value && member->name; member++)
	{
		int start = json->len;
		bool is_set;

		begin_member(json, member->name);
		is_set = append_value(json, member, (const char *) value + member->offset);
		if ((!is_set && member->omits_zero) || json->data[json->len - 1] == ':')
			json->data[json->len = start] = '\0';
	}
	appendStringInfoString(json, value ? "}" : "");
}

char *
stored_json_print_object(const StoredObject *object, const void *value)
{
	StringInfoData json;

	initStringInfo(&json);
	append_object(&json, object, value);
	return json.data;
}

char *
stored_json_print_list(const StoredObject *object, const List *values)
{
	StringInfoData json;

	initStringInfo(&json);
	append_list(&json, object, values);
	return json.data;
}
