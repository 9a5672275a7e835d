#include "postgres.h"

#include "access/htup_details.h"
#include "mb/pg_wchar.h"

#include "table/capture.h"
#include "table/stored_json.h"

static const struct
{
	char letter;
	size_t offset;
} flags[] = {
	{'a', offsetof(CaptureField, is_array)}, {'d', offsetof(CaptureField, is_domain)},
	{'n', offsetof(CaptureField, not_null)}, {'t', offsetof(CaptureField, can_be_absent)},
	{'s', offsetof(CaptureField, is_sent)},	 {'c', offsetof(CaptureField, computes_default)},
};

static CaptureField *
read_field(JsonScan *scan)
{
	CaptureField *field = palloc0(sizeof(CaptureField));
	Bytes name;

	field->typmod = -1;
	for (json_open(scan, '{'); json_next_member(scan, &name);)
	{
		char *value = stored_json_string(json_value(scan));

		if (JSON_IS(name, "name"))
			field->name = value;
		else if (JSON_IS(name, "type"))
			field->type = value;
		else if (JSON_IS(name, "typmod") && value)
			field->typmod = (int32) strtol(value, NULL, 10);
		else if (JSON_IS(name, "default"))
			field->default_text = value;
		else if (JSON_IS(name, "labels"))
			field->labels = value;
		else if (JSON_IS(name, "flags") && value)
			for (size_t i = 0; i < lengthof(flags); i++)
				*(bool *) ((char *) field + flags[i].offset) =
					strchr(value, flags[i].letter) != NULL;
	}
	scan->failed |= !field->name || !field->type;
	return field;
}

static void
read_member(JsonScan *scan, Bytes name, Capture *capture)
{
	if (JSON_IS(name, "columns"))
		capture->columns = stored_json_read_names(scan);
	else if (JSON_IS(name, "key_columns"))
		capture->key_columns = stored_json_read_names(scan);
	else if (JSON_IS(name, "key"))
		capture->key = stored_json_read_names(scan);
	else if (JSON_IS(name, "fields"))
		for (json_open(scan, '['); json_next_element(scan);)
		{
			capture->fields = lappend(capture->fields, read_field(scan));
			scan->failed |= list_length(capture->fields) > MaxHeapAttributeNumber;
		}
	else
	{
		char *value = stored_json_string(json_value(scan));

		if (JSON_IS(name, "topic"))
			capture->topic = value;
		else if (JSON_IS(name, "format"))
			capture->format = value;
		else if (JSON_IS(name, "envelope"))
			capture->envelope = value;
		else if (JSON_IS(name, "filter"))
			capture->filter = value;
		else if (JSON_IS(name, "options"))
			capture->options_json = value;
	}
}

Capture *
capture_read(JsonScan *scan)
{
	Capture *capture = palloc0(sizeof(Capture));
	Bytes name;

	for (json_open(scan, '{'); json_next_member(scan, &name);)
		read_member(scan, name, capture);
	if (scan->failed)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the capture is malformed"),
				errhint("Its columns and key_columns are plain lists of names, with no NULL."));
	capture->options =
		capture_options_parse(capture->format, capture->envelope, capture->options_json);
	return capture;
}

Capture *
capture_parse(const char *json)
{
	JsonScan scan = json_scan(pstrdup(json), strlen(json));

	return capture_read(&scan);
}

static void
print_field(StringInfo json, const CaptureField *field)
{
	char letters[lengthof(flags) + 1] = "";

	for (size_t i = 0; i < lengthof(flags); i++)
		if (*(const bool *) ((const char *) field + flags[i].offset))
			letters[strlen(letters)] = flags[i].letter;
	appendStringInfo(json, "{\"typmod\":\"%d\"", field->typmod);
	stored_json_print(json, "name", field->name);
	stored_json_print(json, "type", field->type);
	stored_json_print(json, "flags", letters);
	if (field->default_text)
		stored_json_print(json, "default", field->default_text);
	if (field->labels)
		stored_json_print(json, "labels", field->labels);
	appendStringInfoChar(json, '}');
}

char *
capture_print(const Capture *capture)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfo(&json, "{\"options\":%s",
					 capture->options_json ? capture->options_json : "null");
	stored_json_print(&json, "topic", capture->topic);
	stored_json_print(&json, "format", capture->format);
	stored_json_print(&json, "envelope", capture->envelope);
	stored_json_print(&json, "filter", capture->filter);
	stored_json_print_names(&json, "columns", capture->columns);
	stored_json_print_names(&json, "key_columns", capture->key_columns);
	stored_json_print_names(&json, "key", capture->key);
	appendStringInfoString(&json, ",\"fields\":[");
	for (int i = 0; i < list_length(capture->fields); i++)
	{
		appendStringInfoString(&json, i ? "," : "");
		print_field(&json, list_nth(capture->fields, i));
	}
	appendStringInfoString(&json, "]}");
	return json.data;
}

int
capture_find_field(const Capture *capture, const char *name)
{
	for (int i = 0; i < list_length(capture->fields); i++)
		if (strcmp(((const CaptureField *) list_nth(capture->fields, i))->name, name) == 0)
			return i;
	return -1;
}

bool
capture_is_same_type(const CaptureField *a, const CaptureField *b)
{
	return strcmp(a->type, b->type) == 0 && a->typmod == b->typmod && a->is_array == b->is_array;
}

char *
capture_default_topic(const char *prefix, const TableName *table)
{
	const char *name = psprintf("%s.%s.%s", prefix, table->schema, table->name);
	char *topic = palloc0(strlen(name) + 1);

	for (char *next = topic; *name;
		 name += strnlen(name, pg_encoding_mblen(GetDatabaseEncoding(), name)))
		*next++ = !IS_HIGHBIT_SET(*name) && (isalnum((unsigned char) *name) || strchr(".-", *name))
					  ? *name
					  : '_';
	return topic;
}

char *
capture_topic(const Capture *capture, const char *prefix, const TableName *table)
{
	return capture->topic ? capture->topic : capture_default_topic(prefix, table);
}

bool
capture_can_be_compacted(const Capture *capture)
{
	return capture->key && (capture->options.is_flat || capture->options.skips_truncates);
}
