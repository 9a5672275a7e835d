/*
 * A column's text as a value in JSON and in Avro. The expected values follow from Debezium's
 * documented mapping of each type, Java's documented spelling of numbers, and Avro's specification.
 */
#include "postgres.h"

#include <errno.h>
#include <math.h>
#include <time.h>

#include "../fuzz/support.h"
#include "format/big_integer.h"
#include "format/connect_avro.h"
#include "format/connect_avro_schema.h"
#include "format/connect_json.h"
#include "format/connect_template.h"
#include "format/cursor.h"
#include "format/digits.h"
#include "format/effort.h"
#include "format/field.h"
#include "format/jackson.h"
#include "format/java.h"
#include "unit.h"

#define NUMERIC(precision, scale) (((precision) << 16 | ((scale) &0x7FF)) + VARHDRSZ)
#define OPTION(name, value) "{\"" name "\":\"" value "\"}"
#define DECIMALS(mode) OPTION("decimal.handling.mode", mode)
#define TIMES(mode) OPTION("time.precision.mode", mode)
#define BINARY(mode) OPTION("binary.handling.mode", mode)

typedef struct Sample
{
	const char *type; /* with [] for an array */
	int32 typmod;
	const char *options;
	const char *text;
	const char *json;
	const char *avro; /* in hex */
} Sample;

static CaptureField
column_of(const char *type, int32 typmod)
{
	return (CaptureField){.name = "c",
						  .type = pnstrdup(type, strcspn(type, "[")),
						  .typmod = typmod,
						  .is_array = strchr(type, '[') != NULL,
						  .not_null = true};
}

static Field
field_of(CaptureField column, const char *format, const char *options)
{
	CaptureOptions parsed = capture_options_parse(format, "flat", options);
	Field field;

	support_money_decimals = 2;
	field_init(&field, &column, &parsed);
	return field;
}

static char *
json_of(const Field *field, ConnectValue value)
{
	StringInfoData out;

	initStringInfo(&out);
	connect_json_value(&out, field->type.schema, &value);
	return pnstrdup(out.data, out.len);
}

static char *
avro_of(const Field *field, ConnectValue value)
{
	StringInfoData out;
	char *hex = "";

	initStringInfo(&out);
	connect_avro_value(&out, field->type.schema, &value);
	for (int i = 0; i < out.len; i++)
		hex = psprintf("%s%02x", hex, (uint8) out.data[i]);
	return hex;
}

/* The text has no terminator, so the sanitizer sees a converter that reads past its end. */
static const char *
convert(const Field *field, const char *text, ConnectValue *value)
{
	*value = connect_null();
	effort_begin(NULL);
	return field_convert(field, (Bytes){support_copy(text, strlen(text)), strlen(text)}, value);
}

static ConnectValue
value_of(const Field *field, const char *text)
{
	ConnectValue value;

	EXPECT(!convert(field, text, &value));
	return value;
}

static void
check_samples(const Sample *samples, size_t count)
{
	for (const Sample *each = samples; each < samples + count; each++)
	{
		CaptureField column = column_of(each->type, each->typmod);
		Field json = field_of(column, "connect_json", each->options);
		Field avro = field_of(column, "avro", each->options);

		EXPECT_TEXT(json_of(&json, value_of(&json, each->text)), each->json);
		EXPECT_TEXT(avro_of(&avro, value_of(&avro, each->text)), each->avro);
	}
}

TEST(format_of_integers_and_reals)
{
	static const Sample samples[] = {
		{"bool", -1, NULL, "true", "true", "01"},
		{"bool", -1, NULL, "false", "false", "00"},
		{"int2", -1, NULL, "-32768", "-32768", "ffff03"},
		{"int4", -1, NULL, "2147483647", "2147483647", "feffffff0f"},
		{"int8", -1, NULL, "-9223372036854775808", "-9223372036854775808", "ffffffffffffffffff01"},
		{"oid", -1, NULL, "4294967295", "4294967295", "feffffff1f"},
		{"float8", -1, NULL, "100", "100.0", "0000000000005940"},
		{"float8", -1, NULL, "9999999", "9999999.0", "000000e0cf126341"},
		{"float8", -1, NULL, "10000000", "1.0E7", "00000000d0126341"},
		{"float8", -1, NULL, "10000000000", "1.0E10", "000000205fa00242"},
		{"float8", -1, NULL, "0.001", "0.001", "fca9f1d24d62503f"},
		{"float8", -1, NULL, "0.0001", "1.0E-4", "2d431cebe2361a3f"},
		{"float8", -1, NULL, "-0", "-0.0", "0000000000000080"},
		{"float8", -1, NULL, "5e-324", "4.9E-324", "0100000000000000"},
		{"float8", -1, NULL, "1.7976931348623157e+308", "1.7976931348623157E308",
		 "ffffffffffffef7f"},
		{"float8", -1, NULL, "NaN", "\"NaN\"", "000000000000f87f"},
		{"float8", -1, NULL, "-Infinity", "\"-Infinity\"", "000000000000f0ff"},
		{"float4", -1, NULL, "0.1", "0.1", "cdcccc3d"},
		{"float4", -1, NULL, "1e-45", "1.4E-45", "01000000"},
		{"float4", -1, NULL, "3.4028235e+38", "3.4028235E38", "ffff7f7f"},
	};

	check_samples(samples, lengthof(samples));
}

TEST(format_of_decimals)
{
	static const Sample samples[] = {
		{"numeric", NUMERIC(10, 2), NULL, "19.90", "\"B8Y=\"", "0407c6"},
		{"numeric", NUMERIC(10, 2), NULL, "0.00", "\"AA==\"", "0200"},
		{"numeric", NUMERIC(10, 2), NULL, "1.27", "\"fw==\"", "027f"},
		{"numeric", NUMERIC(10, 2), NULL, "1.28", "\"AIA=\"", "040080"},
		{"numeric", NUMERIC(10, 2), NULL, "-1.28", "\"gA==\"", "0280"},
		{"numeric", NUMERIC(10, 2), NULL, "-1.29", "\"/38=\"", "04ff7f"},
		{"numeric", -1, NULL, "1.5", "{\"scale\":1,\"value\":\"Dw==\"}", "02020f"},
		{"numeric", -1, NULL, "1.500", "{\"scale\":1,\"value\":\"Dw==\"}", "02020f"},
		{"numeric", -1, NULL, "100", "{\"scale\":0,\"value\":\"ZA==\"}", "000264"},
		{"numeric", -1, NULL, "-0.001", "{\"scale\":3,\"value\":\"/w==\"}", "0602ff"},
		{"numeric", NUMERIC(10, 2), DECIMALS("string"), "19.90", "\"19.90\"", "0a31392e3930"},
		{"numeric", -1, DECIMALS("string"), "NaN", "\"NAN\"", "064e414e"},
		{"numeric", -1, DECIMALS("string"), "-Infinity", "\"NEGATIVE_INFINITY\"",
		 "224e454741544956455f494e46494e495459"},
		{"numeric", -1, DECIMALS("double"), "19.90", "19.9", "6666666666e63340"},
		{"money", -1, NULL, "-$1,234.50", "\"/h3G\"", "06fe1dc6"},
		{"money", -1, DECIMALS("string"), "$0.05", "\"0.05\"", "08302e3035"},
	};

	check_samples(samples, lengthof(samples));
}

TEST(format_of_times)
{
	static const Sample samples[] = {
		{"date", -1, NULL, "2024-02-29", "19782", "8cb502"},
		{"date", -1, NULL, "1969-12-31", "-1", "01"},
		{"date", -1, NULL, "0001-12-31 BC", "-719163", "f5e457"},
		{"date", -1, TIMES("isostring"), "2024-02-29", "\"2024-02-29Z\"",
		 "16323032342d30322d32395a"},
		{"time", -1, NULL, "15:13:16.945104", "54796945104", "a09bb8a29803"},
		{"time", 3, NULL, "15:13:16.945", "54796945", "a28aa134"},
		{"time", 3, TIMES("adaptive_time_microseconds"), "15:13:16.945", "54796945000",
		 "d099b8a29803"},
		{"time", -1, NULL, "24:00:00", "86400000000", "8080bbdd8305"},
		{"timestamp", -1, NULL, "2018-06-20 15:13:16.945104", "1529507596945104",
		 "a09bfacf87c5b705"},
		{"timestamp", 3, NULL, "2018-06-20 15:13:16.945", "1529507596945", "a2aa8edc8359"},
		{"timestamp", -1, TIMES("connect"), "2018-06-20 15:13:16.945104", "1529507596945",
		 "a2aa8edc8359"},
		{"timestamp", -1, TIMES("nanoseconds"), "2018-06-20 15:13:16.945104", "1529507596945104000",
		 "80f2e4d2c8c3f3b92a"},
		{"timestamp", -1, TIMES("isostring"), "2018-06-20 15:13:16.945104",
		 "\"2018-06-20T15:13:16.945104Z\"",
		 "36323031382d30362d32305431353a31333a31362e3934353130345a"},
		{"timestamp", -1, NULL, "1969-12-31 23:59:59.999999", "-1", "01"},
		{"timestamp", 3, NULL, "infinity", "9223372036825200000", "80d6e5e3ffffffffff01"},
		{"timestamp", 3, NULL, "-infinity", "-9223372036832400000", "ffc9d4eaffffffffff01"},
		{"timestamptz", -1, NULL, "2024-02-29 12:00:00+00", "\"2024-02-29T12:00:00.000000Z\"",
		 "36323032342d30322d32395431323a30303a30302e3030303030305a"},
		{"timestamptz", 3, NULL, "2024-02-29 12:00:00.5+00", "\"2024-02-29T12:00:00.500Z\"",
		 "30323032342d30322d32395431323a30303a30302e3530305a"},
		{"timestamptz", -1, NULL, "infinity", "\"infinity\"", "10696e66696e697479"},
		{"timetz", -1, NULL, "15:13:16.945104+02", "\"13:13:16.945104Z\"",
		 "2031333a31333a31362e3934353130345a"},
		{"timetz", -1, NULL, "23:00:00-05:30", "\"04:30:00Z\"", "1230343a33303a30305a"},
		{"interval", -1, NULL, "1 year 2 mons 3 days 04:05:06.78", "37091106780000",
		 "c0cdf3a3feee10"},
		{"interval", -1, NULL, "-1 mons +1 day", "-2543400000000", "ffe7a0e7859401"},
		{"interval", -1, NULL, "-00:00:04.35", "-4350000", "df809304"},
		{"interval", -1, OPTION("interval.handling.mode", "string"),
		 "1 year 2 mons 3 days 04:05:06.78", "\"P1Y2M3DT4H5M6.78S\"",
		 "22503159324d3344543448354d362e373853"},
	};

	check_samples(samples, lengthof(samples));
}

TEST(format_of_strings_and_bits)
{
	static const Sample samples[] = {
		{"text", -1, NULL, "a\"b\\c\n", "\"a\\\"b\\\\c\\n\"", "0c6122625c630a"},
		{"text", -1, NULL, "\037", "\"\\u001F\"", "021f"},
		{"text", -1, NULL, "é😀", "\"é\\uD83D\\uDE00\"", "0cc3a9f09f9880"},
		{"jsonb", -1, NULL, "{\"a\": 1}", "\"{\\\"a\\\": 1}\"", "107b2261223a20317d"},
		{"int4range", -1, NULL, "[1,5)", "\"[1,5)\"", "0a5b312c3529"},
		{"hstore", -1, NULL, "\"b\"=>NULL, \"a\"=>\"1\"",
		 "\"{\\\"a\\\":\\\"1\\\",\\\"b\\\":null}\"", "247b2261223a2231222c2262223a6e756c6c7d"},
		{"bytea", -1, NULL, "ab?~~~", "\"YWI/fn5+\"", "0c61623f7e7e7e"},
		{"bytea", -1, BINARY("base64"), "ab?~~~", "\"YWI/fn5+\"", "105957492f666e352b"},
		{"bytea", -1, BINARY("base64-url-safe"), "ab?~~~", "\"YWI_fn5-\"", "105957495f666e352d"},
		{"bytea", -1, BINARY("hex"), "ab?", "\"61623f\"", "0c363136323366"},
		{"bit", 1, NULL, "1", "true", "01"},
		{"bit", 10, NULL, "1000000001", "\"AQI=\"", "040102"},
		{"varbit", -1, NULL, "0000000011", "\"Aw==\"", "0203"},
	};

	check_samples(samples, lengthof(samples));
}

TEST(format_of_containers)
{
	static const Sample samples[] = {
		{"int4[]", -1, NULL, "{1,NULL,-2}", "[1,null,-2]", "06020200020300"},
		{"int4[]", -1, NULL, "{}", "[]", "00"},
		{"int4[]", -1, NULL, "[0:0]={7}", "[7]", "02020e00"},
		{"text[]", -1, NULL, "{\"a,b\",\"NULL\",\"\\\"\"}", "[\"a,b\",\"NULL\",\"\\\"\"]",
		 "060206612c6202084e554c4c02022200"},
		{"bytea[]", -1, NULL, "{\"\\\\x6869\"}", "[\"aGk=\"]", "020204686900"},
		{"vector", -1, NULL, "[1,2.5]", "[1.0,2.5]", "04000000000000f03f000000000000044000"},
		{"sparsevec", -1, NULL, "{2:1.5}/3", "{\"dimensions\":3,\"vector\":[[2,1.5]]}",
		 "060204000000000000f83f00"},
		{"point", -1, NULL, "(1,2)",
		 "{\"x\":1.0,\"y\":2.0,\"wkb\":\"AQEAAAAAAAAAAADwPwAAAAAAAABA\",\"srid\":null}",
		 "000000000000f03f0000000000000040022a0101000000000000000000f03f000000000000004000"},
		{"geography", -1, NULL, "0101000020E6100000000000000000F03F0000000000000040",
		 "{\"wkb\":\"AQEAACDmEAAAAAAAAAAA8D8AAAAAAAAAQA==\",\"srid\":4326}",
		 "320101000020e6100000000000000000f03f000000000000004002cc43"},
	};

	check_samples(samples, lengthof(samples));
}

TEST(format_refuses_what_a_field_cannot_hold)
{
	static const struct
	{
		const char *type;
		int32 typmod;
		const char *options;
		const char *text;
		const char *fault; /* a part of it */
	} cases[] = {{"int2", -1, NULL, "32768", "not of its type"},
				 {"int8", -1, NULL, "9223372036854775808", "not of its type"},
				 {"bool", -1, NULL, "maybe", "not of its type"},
				 {"float8", -1, NULL, DOUBTFUL_NUMBER, "wal2json"},
				 {"numeric", -1, NULL, "NaN", "decimal.handling.mode"},
				 {"numeric", NUMERIC(10, 2), NULL, "1.234", "cannot hold"},
				 {"numeric", -1, DECIMALS("double"), "1e400", "cannot hold"},
				 {"numeric", -1, DECIMALS("double"), "-1e-400", "cannot hold"},
				 {"timestamp", -1, TIMES("nanoseconds"), "2263-01-01 00:00:00", "cannot hold"},
				 {"timestamp", -1, NULL, "294247-01-10 04:00:54.775807", "cannot hold"},
				 {"interval", -1, NULL, "178000000 years", "cannot hold"},
				 {"text", -1, NULL, "\xFF", "UTF-8"},
				 {"int4[]", -1, NULL, "{{1},{2}}", "several dimensions"},
				 {"int4[]", -1, NULL, "{1,2", "not of its type"},
				 {"vector[]", -1, NULL, "{NULL}", "allows none"},
				 {"point", -1, NULL, "(1,2,3)", "not of its type"}};

	for (size_t i = 0; i < lengthof(cases); i++)
	{
		Field field = field_of(column_of(cases[i].type, cases[i].typmod), "avro", cases[i].options);
		ConnectValue value;
		const char *fault = convert(&field, cases[i].text, &value);

		EXPECT_TEXT(fault && strstr(fault, cases[i].fault) ? cases[i].fault : fault,
					cases[i].fault);
	}
}

static char *
connect_schema_of(CaptureField column)
{
	StringInfoData out;

	initStringInfo(&out);
	connect_json_schema(&out, field_of(column, "connect_json", NULL).type.schema);
	return pnstrdup(out.data, out.len);
}

static char *
avro_schema_of(CaptureField column)
{
	return connect_avro_schema(field_of(column, "avro", NULL).type.schema);
}

TEST(format_of_schemas)
{
	static const char *const names[][2] = {{"date", "time.Date"},
										   {"time", "time.MicroTime"},
										   {"timestamp", "time.MicroTimestamp"},
										   {"timestamptz", "time.ZonedTimestamp"},
										   {"timetz", "time.ZonedTime"},
										   {"interval", "time.MicroDuration"},
										   {"numeric", "data.VariableScaleDecimal"},
										   {"uuid", "data.Uuid"},
										   {"jsonb", "data.Json"},
										   {"hstore", "data.Json"},
										   {"xml", "data.Xml"},
										   {"ltree", "data.Ltree"},
										   {"varbit", "data.Bits"},
										   {"point", "data.geometry.Point"},
										   {"vector", "data.DoubleVector"}};

	for (size_t i = 0; i < lengthof(names); i++)
		EXPECT_TEXT(field_of(column_of(names[i][0], -1), "avro", NULL).type.schema->name,
					psprintf("io.debezium.%s", names[i][1]));
	EXPECT_TEXT(connect_schema_of(column_of("float8", -1)),
				"{\"type\":\"double\",\"optional\":false}");
	EXPECT_TEXT(connect_schema_of(column_of("numeric", NUMERIC(10, 2))),
				"{\"type\":\"bytes\",\"optional\":false,"
				"\"name\":\"org.apache.kafka.connect.data.Decimal\",\"version\":1,"
				"\"parameters\":{\"scale\":\"2\",\"connect.decimal.precision\":\"10\"}}");
	EXPECT_TEXT(avro_schema_of(column_of("date", -1)),
				"{\"type\":\"int\",\"connect.version\":1,"
				"\"connect.name\":\"io.debezium.time.Date\"}");
	EXPECT_TEXT(avro_schema_of(column_of("text[]", -1)),
				"{\"type\":\"array\",\"items\":[\"null\",\"string\"]}");

	/* Avro allows no negative scale. */
	EXPECT(strstr(avro_schema_of(column_of("numeric", NUMERIC(5, -2))),
				  "\"scale\":0,\"precision\":7,"));
}

TEST(format_puts_null_second_in_a_union_with_a_default)
{
	CaptureField column = column_of("int4", -1);
	Field field;

	column.not_null = false;
	field = field_of(column, "avro", NULL);
	EXPECT_TEXT(avro_schema_of(column), "[\"null\",\"int\"]");
	EXPECT_TEXT(avro_of(&field, connect_null()), "00");
	EXPECT_TEXT(avro_of(&field, value_of(&field, "3")), "0206");

	column.default_text = "7";
	field = field_of(column, "avro", NULL);
	EXPECT_TEXT(avro_schema_of(column), "[{\"type\":\"int\",\"connect.default\":7},\"null\"]");
	EXPECT_TEXT(avro_of(&field, connect_null()), "02");
	EXPECT_TEXT(avro_of(&field, value_of(&field, "3")), "0006");
	EXPECT_TEXT(json_of(&field, connect_null()), "null");
}

TEST(format_of_placeholders)
{
	static const char *const cases[][2] = {
		{"text", "\"__debezium_unavailable_value\""},
		{"bytea", "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""},
		{"text[]", "[\"__debezium_unavailable_value\"]"},
		{"hstore", ""
				   "\"{\\\"__debezium_unavailable_value\\\":\\\"__debezium_unavailable_value\\\"}\""
				   ""},
		{"uuid[]", "[\"b68a35a7-17ad-35b3-af2a-ae46edb4545a\"]"},
		{"int4[]", "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,"
				   "108,97,98,108,101,95,118,97,108,117,101]"},
		{"numeric", "null"}};

	for (size_t i = 0; i < lengthof(cases); i++)
	{
		Field field = field_of(column_of(cases[i][0], -1), "json", NULL);

		EXPECT_TEXT(json_of(&field, field.unavailable), cases[i][1]);
	}
}

/* Random digits, or nearly all nines, or a power of two. The last two make the longest carries. */
static char *
random_digits(size_t count)
{
	int kind = (int) unit_random(3);
	char *digits = memset(palloc(count), '0', count);

	for (size_t i = 0; kind < 2 && i < count; i++)
		digits[i] += (char) (kind == 0 || unit_random(50) == 0 ? unit_random(10) : 9);
	digits[count - 1] |= kind == 2;
	while (kind == 2 && count > 12 && memcmp(digits, "000000000000", 12) == 0)
		for (uint64 at = count, carry = 0; at-- > 0; carry /= 10)
			digits[at] = (char) ('0' + (carry += (uint64) (digits[at] - '0') << 32) % 10);
	return digits;
}

/* The model takes in one digit at a time. Past 608 digits, the code under test works in halves. */
TEST(format_of_long_numbers_agrees_with_schoolbook_arithmetic)
{
	for (int round = 0; round < 100; round++)
	{
		size_t count = 1 + unit_random(round % 4 ? 45 : 3000), size = count / 2 + 2, first = 0;
		int sign = unit_random(2) ? -1 : 1;
		char *digits = random_digits(count);
		uint8 *model = palloc0(size);

		for (size_t i = 0; i < count; i++)
		{
			int carry = sign * (digits[i] - '0');

			for (size_t at = size; at-- > 0; carry >>= 8)
				model[at] = (uint8) (carry += model[at] * 10);
		}
		while (first + 1 < size && model[first] == (model[first + 1] < 128 ? 0 : 255))
			first++;
		EXPECT(bytes_equal(big_integer_bytes((Bytes){digits, count}, sign < 0),
						   (Bytes){(char *) model + first, size - first}));
	}
}

TEST(format_of_any_real_reads_back_as_itself)
{
	for (int round = 0; round < 5000; round++)
	{
		int exponent = round % 2 ? (int) unit_random(80) - 80 : (int) unit_random(2050) - 1100;
		double real = ldexp((double) (1 + unit_random(UINT64_C(1) << 47)), exponent);
		char text[JAVA_REAL_SIZE] = "";

		java_print_real(real, false, text);
		EXPECT(strtod(text, NULL) == real);
		EXPECT(!strchr(text, 'E') == (real == 0 || (real >= 1e-3 && real < 1e7)));
	}
}

TEST(format_of_any_timestamp_agrees_with_the_c_library)
{
	Field field = field_of(column_of("timestamp", -1), "json", NULL);

	for (int round = 0; round < 2000; round++)
	{
		time_t seconds = (time_t) unit_random(INT64CONST(400000000000)) - INT64CONST(200000000000);
		int micros = (int) unit_random(1000000), year;
		struct tm parts;

		gmtime_r(&seconds, &parts);
		year = parts.tm_year + 1900;
		EXPECT(value_of(&field,
						psprintf("%04d-%02d-%02d %02d:%02d:%02d.%06d%s", year > 0 ? year : 1 - year,
								 parts.tm_mon + 1, parts.tm_mday, parts.tm_hour, parts.tm_min,
								 parts.tm_sec, micros, year > 0 ? "" : " BC"))
				   .integer == seconds * 1000000 + micros);
	}
}

static void
check_integer(const char *text)
{
	Cursor in = cursor_of((Bytes){support_copy(text, strlen(text)), strlen(text)});
	int64 wanted = (errno = 0, strtoll(text, NULL, 10));
	bool fits = errno == 0;
	int64 found = cursor_integer(&in, PG_INT64_MAX);
	char printed[DIGITS_ROOM];

	EXPECT(cursor_finished(&in) == fits && (!fits || found == wanted));
	*digits_print(printed, wanted) = '\0';
	EXPECT_TEXT(printed, psprintf(INT64_FORMAT, wanted));
}

TEST(format_of_any_integer_agrees_with_the_c_library)
{
	for (uint64 power = 1, i = 0; i < 64 + 20; i++, power = i < 64	  ? 2 * power
															: i == 64 ? 1
																	  : 10 * power)
		for (uint64 near = power - 1; near <= power + 1; near++)
		{
			check_integer(psprintf(UINT64_FORMAT, near));
			check_integer(psprintf("-" UINT64_FORMAT, near));
		}
	for (int round = 0; round < 5000; round++)
	{
		int count = 1 + (int) unit_random(22);

		check_integer(psprintf("%s%.*s", round % 2 ? "-" : "", count, random_digits(count + 12)));
	}
}

TEST(format_reads_any_real_as_the_c_library_does)
{
	for (int round = 0; round < 20000; round++)
	{
		int count = 1 + (int) unit_random(round % 2 ? 9 : 18);
		char *digits = psprintf("%0*d%.*s", 1 + (int) unit_random(round % 8 ? 1 : 16), 0, count,
								random_digits(count + 12) + unit_random(12));
		int whole = 1 + (int) unit_random(strlen(digits));
		char *text = psprintf("%s%.*s%s%s%s", unit_random(2) ? "-" : "", whole, digits,
							  digits[whole] ? "." : "", digits + whole, round % 50 ? "" : "e-07");

		for (int is_float = 0; is_float < 2; is_float++)
		{
			Cursor in = cursor_of((Bytes){support_copy(text, strlen(text)), strlen(text)});
			double found = cursor_real(&in, is_float);
			double wanted = is_float ? strtof(text, NULL) : strtod(text, NULL);

			EXPECT(cursor_finished(&in) && memcmp(&found, &wanted, sizeof(double)) == 0);
		}
	}
}

/* Escapes fall at every place in a block and in a piece, densely and sparsely. */
TEST(format_of_any_string_is_that_of_its_characters)
{
	static const char *const spellings[][2] = {{"\"", "\\\""},
											   {"\\", "\\\\"},
											   {"\b", "\\b"},
											   {"\t", "\\t"},
											   {"\n", "\\n"},
											   {"\f", "\\f"},
											   {"\r", "\\r"},
											   {"\001", "\\u0001"},
											   {"\037", "\\u001F"},
											   {" ", " "},
											   {"\177", "\177"},
											   {"é", "é"},
											   {"\xEF\xBF\xBD", "\xEF\xBF\xBD"},
											   {"😀", "\\uD83D\\uDE00"},
											   {"\xF0.", "\xF0."}};

	for (int round = 0; round < 1000; round++)
	{
		uint64 sparseness = 1 + unit_random(60);
		StringInfoData text, wanted, found;

		initStringInfo(&text);
		initStringInfo(&wanted);
		initStringInfo(&found);
		for (uint64 left = unit_random(round % 10 ? 50 : 3000); left > 0; left--)
		{
			const char *const *spelling = spellings[unit_random(lengthof(spellings))];
			bool is_plain = unit_random(sparseness) > 0;

			appendStringInfoString(&text, is_plain ? "u" : spelling[0]);
			appendStringInfoString(&wanted, is_plain ? "u" : spelling[1]);
		}
		jackson_append_string(&found, (Bytes){support_copy(text.data, text.len), text.len});
		EXPECT_TEXT(found.data, psprintf("\"%s\"", wanted.data));
	}
}

TEST(format_fills_a_template_to_the_bytes_of_the_whole_value)
{
	for (int round = 0; round < 400; round++)
	{
		ConnectWriter write = round % 2 ? connect_avro_value : connect_json_value;
		ConnectSchema *schema = connect_schema(CONNECT_STRUCT);
		int count = (int) unit_random(6), blanks = 0;
		uint64 blank_bits = unit_random(1 << count);
		ConnectTemplate template = connect_template_create(write, __builtin_popcountll(blank_bits));
		ConnectValue whole, partial;
		ConnectValue *values = connect_contain(&whole, CONNECT_STRUCT, count);
		ConnectValue *parts = connect_contain(&partial, CONNECT_STRUCT, count);
		StringInfoData wanted, found;

		schema->optional = unit_random(2);
		for (int i = 0; i < count; i++)
		{
			connect_field(schema, psprintf("%0*d", 1 + (int) unit_random(40), i),
						  connect_schema(CONNECT_INT64))
				->optional = unit_random(2);
			values[i] = unit_random(4) ? connect_integer(unit_random(100000)) : connect_null();
			parts[i] =
				blank_bits >> i & 1 ? connect_template_blank(&template, blanks++) : values[i];
		}
		connect_template_prepare(&template, "", schema, &partial, "");

		initStringInfo(&wanted);
		write(&wanted, schema, &whole);
		pack_begin(&found, 1);
		for (int i = 0, blank = 0; i < count; i++)
			if (blank_bits >> i & 1)
				connect_template_fill(&found, &template, blank++, &values[i]);
		connect_template_end(&found, &template);
		EXPECT(bytes_equal(packed_bytes(&found), packed_bytes(&wanted)));
	}
}
