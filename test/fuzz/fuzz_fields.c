/*
 * The text of each captured type, under each option. The input changes one place in a valid text,
 * or all of it. Whatever is accepted must be written as JSON, and as Avro that fits its schema.
 * The same changes are made to the JSON of a key of that type, which repair() reads back.
 */
#include "postgres.h"

#include "format/connect_avro.h"
#include "format/connect_avro_schema.h"
#include "format/connect_json.h"
#include "format/field.h"
#include "format/key_form.h"
#include "sender/registry/avro_check.h"
#include "server/packing.h"
#include "support.h"

static const struct
{
	char *type;
	const char *text;
} samples[] = {{"bool", "true"},
			   {"int2", "-32768"},
			   {"int8", "9223372036854775807"},
			   {"oid", "4294967295"},
			   {"float4", "1.1754944e-38"},
			   {"float8", "-1.7976931348623157e+308"},
			   {"numeric", "-12345678901234567890.012345"},
			   {"money", "-$92,233,720,368,547,758.08"},
			   {"date", "4713-01-01 BC"},
			   {"time", "23:59:59.999999"},
			   {"timetz", "00:00:00.5+15:59:59"},
			   {"timestamp", "294276-12-31 23:59:59.999999"},
			   {"timestamptz", "1900-01-01 00:00:00.1+05:21:10 BC"},
			   {"interval", "178956970 years -7 mons +3 days -2562047788:00:54.775807"},
			   {"text", "a\\b"},
			   {"bytea", "\\x00ff"},
			   {"bit", "10110"},
			   {"varbit", "101100101"},
			   {"hstore", "\"a\"=>\"1\", \"b\\\"\"=>NULL"},
			   {"vector", "[1,2.5,-3e10]"},
			   {"halfvec", "[1,2.5]"},
			   {"sparsevec", "{1:1.5,3:2}/5"},
			   {"point", "(1.5,-2e300)"},
			   {"line", "{1,2,3}"},
			   {"circle", "<(1,2),3>"},
			   {"box", "(3,4),(1,2)"},
			   {"path", "[(0,0),(1,1),(2,0)]"},
			   {"polygon", "((0,0),(1,1),(2,0))"},
			   {"geometry", "0101000020E6100000000000000000F03F0000000000000040"},
			   {"int4range", "[1,5)"},
			   {FIELD_TYPE_ENUM, "a"}};

static const int32 typmods[] = {-1, 0, 1, 3, 6, 9, (10 << 16 | 2) + 4, (5 << 16 | 0x7fd) + 4};

enum
{
	SAMPLE,
	TYPMOD,
	MODES,
	FLAGS,
	KEPT_BEFORE,
	KEPT_AFTER,
	CHOICES
};

static Bytes
changed(const char *sample, const uint8 *data, size_t size)
{
	size_t length = strlen(sample);
	StringInfoData text;

	initStringInfo(&text);
	appendBinaryStringInfo(&text, sample, (int) Min(data[KEPT_BEFORE], length));
	appendBinaryStringInfo(&text, (const char *) data + CHOICES, (int) (size - CHOICES));
	appendStringInfoString(&text, sample + length - Min(data[KEPT_AFTER], length));
	return (Bytes){support_copy(text.data, text.len), (size_t) text.len};
}

static Bytes
text_of(const uint8 *data, size_t size, bool is_array)
{
	const char *sample = samples[data[SAMPLE] % lengthof(samples)].text;

	return changed(is_array ? psprintf("[0:1][1:2]={{\"%s\",NULL},{%s,\"\"}}", sample, sample)
							: sample,
				   data, size);
}

/* A key that is read back must print as a JSON that is read back as the same key. */
static void
expect_key(CaptureField *column, const CaptureOptions *options, const uint8 *data, size_t size)
{
	Capture capture = {
		.options = *options, .key = lappend(NIL, column->name), .fields = lappend(NIL, column)};
	const KeyForm *form = key_form_create(&capture);
	const char *sample = samples[data[SAMPLE] % lengthof(samples)].text;
	Bytes json = key_form_print(
		form,
		&(Bytes[]){bytes_of(column->is_array ? psprintf("{\"%s\",NULL}", sample) : sample)}[0]);
	const Bytes *image =
		key_form_restore(form, changed(pnstrdup(json.data, json.length), data, size));
	const Bytes *again;

	if (!image)
		return;
	json = key_form_print(form, key_form_image(form, key_form_texts(form, image)));
	if (!(again = key_form_restore(form, json)) || !bytes_equal(again[0], image[0]))
		abort();
}

static void
expect_avro(const Field *field, const ConnectValue *value)
{
	ConnectSchema *row = connect_named(CONNECT_STRUCT, "a.Row");
	AvroSchema *schema = avro_schema_create();
	AvroWork work = {0};
	StringInfoData avro;
	char problem[100];

	connect_field(row, field->name, field->type.schema);
	initStringInfo(&avro);
	connect_avro_value(&avro, field->type.schema, value);
	if (!avro_schema_add(schema, connect_avro_schema(row), problem, sizeof(problem))
			? field->type.schema->default_value.type !=
				  CONNECT_STRING /* which may not be UTF-8 here */
			: avro_check(&work, schema, packed_bytes(&avro)) != NULL)
		abort();
	avro_schema_free(schema);
	avro_work_free(&work);
}

static void
expect_json(const Field *field, const ConnectValue *value)
{
	StringInfoData json;
	JsonScan scan;

	initStringInfo(&json);
	appendStringInfoChar(&json, '[');
	connect_json_schema(&json, field->type.schema);
	appendStringInfoChar(&json, ',');
	connect_json_value(&json, field->type.schema, value);
	appendStringInfoChar(&json, ']');
	scan = json_scan(json.data, json.len);
	if (json_value(&scan).length != (size_t) json.len || scan.failed)
		abort();
	connect_json_header(&json, field->type.schema, value);
	if (field->type.has_schema)
		expect_avro(field, value);
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	CaptureField column = {.name = "c"};
	CaptureOptions options = {0};
	ConnectValue value = {CONNECT_NULL};
	Field field;
	Bytes text;

	if (size < CHOICES)
		return 0;
	column.type = samples[data[SAMPLE] % lengthof(samples)].type;
	column.labels = strcmp(column.type, FIELD_TYPE_ENUM) == 0 ? "a,b" : NULL;
	column.typmod = typmods[data[TYPMOD] % lengthof(typmods)];
	column.is_array = data[FLAGS] & 1;
	column.not_null = data[FLAGS] & 2;
	options.format = !(data[FLAGS] & 4) ? FORMAT_JSON
					 : data[FLAGS] & 32 ? FORMAT_AVRO
										: FORMAT_CONNECT_JSON;
	support_money_decimals = data[TYPMOD] % 11;
	options.interval_as_string = data[FLAGS] & 8;
	options.decimal = data[MODES] % 3;
	options.binary = data[MODES] / 3 % 4;
	options.time = data[MODES] / 12 % 6;
	text = text_of(data, size, column.is_array);
	column.default_text = data[FLAGS] & 16 ? pnstrdup(text.data, text.length) : NULL;

	field_init(&field, &column, &options);
	expect_json(&field, &field.unknown);
	expect_json(&field, &field.unavailable);
	if (!field_convert(&field, text, &value))
		expect_json(&field, &value);
	expect_key(&column, &options, data, size);
	support_reset();
	return 0;
}
