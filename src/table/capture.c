/*
 * The stored form of a capture, and the name of its topic.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "mb/pg_wchar.h"
#include "utils/json.h"

#include "table/capture.h"
#include "server/problem.h"

static const struct
{
	char letter;
	size_t offset;
} flags[] = {
	{'a', offsetof(CaptureField, is_array)}, {'d', offsetof(CaptureField, is_domain)},
	{'n', offsetof(CaptureField, not_null)}, {'t', offsetof(CaptureField, can_be_absent)},
	{'s', offsetof(CaptureField, is_sent)},	 {'c', offsetof(CaptureField, computes_default)},
};

static void
read_flags(JsonScan *scan, void *field)
{
	const char *letters = stored_json_string(json_value(scan));

	for (size_t i = 0; letters && i < lengthof(flags); i++)
		*(bool *) ((char *) field + flags[i].offset) = strchr(letters, flags[i].letter) != NULL;
}

static void
print_flags(StringInfo json, const void *field)
{
	char letters[lengthof(flags) + 1] = "";

	for (size_t i = 0; i < lengthof(flags); i++)
		if (*(const bool *) ((const char *) field + flags[i].offset))
			letters[strlen(letters)] = flags[i].letter;
	escape_json(json, letters);
}

static const StoredMember field_members[] = {
	{"name", STORED_STRING, offsetof(CaptureField, name), .is_required = true},
	{"type", STORED_STRING, offsetof(CaptureField, type), .is_required = true},
	{"typmod", STORED_INT, offsetof(CaptureField, typmod), .is_required = true},
	{"flags", STORED_CUSTOM, .read = read_flags, .print = print_flags},
	{"default", STORED_STRING, offsetof(CaptureField, default_text), .omits_zero = true},
	{"labels", STORED_STRING, offsetof(CaptureField, labels), .omits_zero = true},
	{0}};
static const StoredObject stored_field = {sizeof(CaptureField), .members = field_members};

static void
finish_capture(void *value, bool is_malformed)
{
	Capture *capture = value;

	if (is_malformed)
		PROBLEM_RAISE(CAPTURE_MALFORMED);
	capture->options =
		capture_options_parse(capture->format, capture->envelope, capture->options_json);
}

static const StoredMember capture_members[] = {
	{"topic", STORED_STRING, .offset = offsetof(Capture, topic)},
	{"format", STORED_STRING, .offset = offsetof(Capture, format)},
	{"envelope", STORED_STRING, .offset = offsetof(Capture, envelope)},
	{"filter", STORED_STRING, .offset = offsetof(Capture, filter)},
	{"options", STORED_JSON, .offset = offsetof(Capture, options_json)},
	{"columns", STORED_NAMES, .offset = offsetof(Capture, columns)},
	{"key_columns", STORED_NAMES, .offset = offsetof(Capture, key_columns)},
	{"key", STORED_NAMES, .offset = offsetof(Capture, key)},
	{"fields", STORED_LIST, offsetof(Capture, fields), .object = &stored_field,
	 .most = MaxHeapAttributeNumber},
	{0}};
const StoredObject capture_stored = {sizeof(Capture), capture_members, finish_capture};

Capture *
capture_parse(const char *json)
{
	return stored_json_parse(&capture_stored, json);
}

char *
capture_print(const Capture *capture)
{
	return stored_json_print_object(&capture_stored, capture);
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
