/*
 * Parses the `options` of capture(). An unknown option is an error, since to ignore one of
 * Debezium's would change the records without a word.
 *
 * To add an option:
 *
 *   1. Add a member to CaptureOptions. It is zero by default; see capture_options_parse().
 *   2. Add a branch to read_option(), with the choices in the order of the member's enum, and name
 *      the option in hint_for_unknown().
 *   3. Use the member: in format/ if it changes how a value is written, or in route/captured.c if
 *      it changes which records there are.
 *   4. If it changes how a value is written, compare it in options_write_alike() of
 *      table/staleness.c. If it can make two keys alike, see catalog/capture_keys.c.
 *   5. Describe it in docs/capture.md, and add a case to test/unit/test_capture.c.
 *
 * No SQL script changes: a capture stores its options as the JSON that it was given.
 */
#include "postgres.h"

#include "table/capture_options.h"
#include "table/stored_json.h"
#include "server/problem.h"

#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Returns the position of the choice. Like Debezium, it minds neither case nor spaces around it. */
static int
choose(const char *what, Bytes value, const char *const *choices)
{
	StringInfoData all;

	while (value.length > 0 && value.data[0] == ' ')
		value = (Bytes){value.data + 1, value.length - 1};
	while (value.length > 0 && value.data[value.length - 1] == ' ')
		value.length--;
	for (int i = 0; choices[i]; i++)
		if (value.length == strlen(choices[i]) &&
			pg_strncasecmp(value.data, choices[i], value.length) == 0)
			return i;

	initStringInfo(&all);
	for (int i = 0; choices[i]; i++)
		appendStringInfo(&all, "%s%s", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
	problem_raise_hint(
		PROBLEM(OPTION_VALUE_INVALID, what, value.data ? stored_json_string(value) : "NULL"),
		"It can be %s.", all.data);
}

static void
read_skipped(CaptureOptions *options, const char *name, Bytes list)
{
	bool none = false;
	bool *const skips[] = {&options->skips_creates, &options->skips_updates,
						   &options->skips_deletes, &options->skips_truncates, &none};
	const char *comma;

	if (list.length > 0 && list.data[0] == '[')
		PROBLEM_RAISE(OPTION_IS_ARRAY, name);
	for (size_t i = 0; i < lengthof(skips); i++)
		*skips[i] = false;
	do
	{
		Bytes word = list;

		if ((comma = list.data ? memchr(list.data, ',', list.length) : NULL))
		{
			word.length = (size_t) (comma - list.data);
			list = (Bytes){comma + 1, list.length - word.length - 1};
		}
		*skips[choose(name, word, CHOICES("c", "u", "d", "t", "none"))] = true;
	} while (comma);
}

static const char *
hint_for_unknown(const char *name)
{
	static const char *const elsewhere[][2] = {
		{"snapshot.mode", "the argument snapshot"},
		{"column.include.list", "the argument columns"},
		{"column.exclude.list", "the argument columns"},
		{"message.key.columns", "the argument key_columns"},
		{"key.converter", "the argument format"},
		{"value.converter", "the argument format"},
		{"topic.prefix", "the setting pglsn_kafka.topic_prefix"}};

	for (size_t i = 0; i < lengthof(elsewhere); i++)
		if (strcmp(name, elsewhere[i][0]) == 0)
			return psprintf("Use %s for that.", elsewhere[i][1]);
	return "The options are decimal.handling.mode, time.precision.mode, binary.handling.mode, "
		   "interval.handling.mode, tombstones.on.delete, skipped.operations and "
		   "unavailable.value.mode.";
}

static void
read_option(CaptureOptions *options, const char *name, Bytes value)
{
	if (strcmp(name, "decimal.handling.mode") == 0)
		options->decimal = choose(name, value, CHOICES("precise", "double", "string"));
	else if (strcmp(name, "time.precision.mode") == 0)
		options->time = choose(name, value,
							   CHOICES("adaptive", "adaptive_time_microseconds", "connect",
									   "isostring", "microseconds", "nanoseconds"));
	else if (strcmp(name, "binary.handling.mode") == 0)
		options->binary = choose(name, value, CHOICES("bytes", "base64", "base64-url-safe", "hex"));
	else if (strcmp(name, "interval.handling.mode") == 0)
		options->interval_as_string = choose(name, value, CHOICES("numeric", "string"));
	else if (strcmp(name, "tombstones.on.delete") == 0)
		options->tombstones = choose(name, value, CHOICES("false", "true"));
	else if (strcmp(name, "unavailable.value.mode") == 0)
		options->sends_placeholders = choose(name, value, CHOICES("reread", "placeholder"));
	else if (strcmp(name, "skipped.operations") == 0)
		read_skipped(options, name, value);
	else
		problem_raise_hint(PROBLEM(OPTION_UNKNOWN, name), "%s", hint_for_unknown(name));
}

CaptureOptions
capture_options_parse(const char *format, const char *envelope, const char *json)
{
	CaptureOptions options = {.tombstones = true, .skips_truncates = true};
	JsonScan scan = stored_json_open(json ? json : "{}");
	Bytes name;

	options.format = choose("format", bytes_of(format), CHOICES("json", "connect_json", "avro"));
	options.is_flat = choose("envelope", bytes_of(envelope), CHOICES("debezium", "flat"));
	while (json_next_member(&scan, &name))
		read_option(&options, stored_json_string(name), json_value(&scan));
	if (!json_finished(&scan))
		PROBLEM_RAISE(OPTIONS_NOT_OBJECT);
	return options;
}
