/* JSON to Avro at its edges. The bytes follow from Avro's specification. */
#include <stdio.h>

#include "sender/avro_check.h"
#include "sender/avro_encode.h"
#include "unit.h"

#define LOGICAL(type, name) "{'type':'" type "','logicalType':'" name "'}"
#define DECIMAL "{'type':'bytes','logicalType':'decimal','precision':5,'scale':2}"
#define FIXED_DECIMAL "{'type':'fixed','name':'F','size':2,'logicalType':'decimal','precision':9}"
#define RECORD(name, fields) "{'type':'record','name':'" name "','fields':[" fields "]}"
#define PAIR                                                                                       \
	RECORD("P", "{'name':'a','type':'int'},{'name':'b','type':'bytes','default':'\\u00ff'}")
#define TWINS                                                                                      \
	RECORD("A", "{'name':'a','type':['null','A'," RECORD("B", "{'name':'a','type':['A','B']}") "]}")

static char *
with_quotes(const char *text)
{
	char *copy = memory_string(bytes_of(text));

	for (char *at = copy; (at = strchr(at, '\''));)
		*at = '"';
	return copy;
}

/* `expected` is the bytes in hex, or else a part of the misfit. */
static bool
gives(const char *schema_text, const char *json_text, const char *expected)
{
	char *text = with_quotes(schema_text), *json = with_quotes(json_text), found[400] = "";
	AvroSchema *schema = avro_schema_create();
	AvroWork work = {0}, other = {0};
	const char *misfit = found;
	Bytes avro;
	bool good;

	if (avro_schema_add(schema, text, found, sizeof(found)) &&
		!(misfit = avro_encode(&work, schema, bytes_of(json), &avro)))
	{
		for (size_t i = 0; i < avro.length; i++)
			sprintf(found + 2 * i, "%02x", (unsigned char) avro.data[i]);
		EXPECT(!avro_check(&other, schema, avro));
		EXPECT(avro.length == 0 || avro_check(&other, schema, (Bytes){avro.data, avro.length - 1}));
	}
	if (!(good = misfit ? strchr(expected, ' ') && strstr(misfit, expected)
						: strcmp(found, expected) == 0))
		printf("%.60s gives %s\n", json, misfit ? misfit : found);
	avro_schema_free(schema);
	avro_work_free(&work);
	avro_work_free(&other);
	free(text);
	free(json);
	return good;
}

TEST(avro_numbers_are_exact_or_refused)
{
	EXPECT(gives("'long'", "-9223372036854775808", "ffffffffffffffffff01"));
	EXPECT(gives("'long'", "9223372036854775808", "out of"));
	EXPECT(gives("'long'", "6.40e1", "8001"));
	EXPECT(gives("'long'", "0e999999999999", "00"));
	EXPECT(gives("'long'", "1e999999999999", "out of"));
	EXPECT(gives("'long'", "1e-1", "not a whole number"));
	EXPECT(gives("'int'", "2147483648", "out of"));
	EXPECT(gives("['int','long']", "2147483648", "028080808010"));
	EXPECT(gives("['float','double']", "0.1", "029a9999999999b93f"));
	EXPECT(gives("['double','long']", "9007199254740993", "028280808080808020"));
	EXPECT(gives("'float'", "1.5", "0000c03f"));
	EXPECT(gives("'float'", "1e39", "out of"));
	EXPECT(gives("'double'", "'-Infinity'", "000000000000f0ff"));
	EXPECT(gives(DECIMAL, "1.28", "040080"));
	EXPECT(gives(DECIMAL, "'-1.280'", "0280"));
	EXPECT(gives(DECIMAL, "-1.29", "04ff7f"));
	EXPECT(gives(DECIMAL, "-0", "0200"));
	EXPECT(gives(DECIMAL, "1000", "more digits"));
	EXPECT(gives(DECIMAL, "'NaN'", "not a number"));
	EXPECT(gives(FIXED_DECIMAL, "-1", "ffff"));
	EXPECT(gives(FIXED_DECIMAL, "32768", "out of"));
}

TEST(avro_times_are_cut_to_their_unit)
{
	EXPECT(gives(LOGICAL("int", "date"), "'2000-02-29'", "90ac01"));
	EXPECT(gives(LOGICAL("int", "date"), "'1900-02-29'", "not a date"));
	EXPECT(gives(LOGICAL("int", "time-millis"), "'00:00:01.0019'", "d20f"));
	EXPECT(gives(LOGICAL("long", "timestamp-millis"), "'1969-12-31T23:59:59.9999Z'", "01"));
	EXPECT(gives(LOGICAL("long", "timestamp-millis"), "'1970-01-01 05:30:00+05:30'", "00"));
	EXPECT(gives(LOGICAL("long", "timestamp-millis"), "'1970-01-01T00:00:00'", "with an offset"));
	EXPECT(gives(LOGICAL("long", "local-timestamp-micros"), "'1970-01-01T00:00:00Z'",
				 "without an offset"));
	EXPECT(gives(LOGICAL("long", "timestamp-nanos"), "'9999-01-01T00:00:00Z'", "out of"));
}

TEST(avro_records_lose_no_member)
{
	EXPECT(gives(PAIR, "{'a':1}", "0202ff"));
	EXPECT(gives(PAIR, "{'b':'\\\\x0A','a':1}", "02020a"));
	EXPECT(gives(PAIR, "{'a':1,'b':'AA=='}", "\"b\" is not bytes"));
	EXPECT(gives(PAIR, "{'a':1,'a':2}", "\"a\" is there twice"));
	EXPECT(gives("['null'," PAIR "]", "{'a':1,'c':2}", "\"c\" is not in the schema"));
	EXPECT(gives("['null'," PAIR "]", "{'P':{'a':1}}", "020202ff"));
	EXPECT(gives("{'type':'map','values':" PAIR "}", "{'k':{}}", "\"k.a\" is missing"));
	EXPECT(gives(RECORD("L", "{'name':'a','type':'L','default':{}}"), "{}", "no valid default"));
	EXPECT(gives(LOGICAL("string", "uuid"), "'nope'", "not a UUID"));
	EXPECT(gives("'Absent'", "1", "is not defined"));
}

TEST(avro_payloads_that_are_not_json_or_too_much_are_refused)
{
	static const char *const texts[] = {"",		 "01",	"1.", "tru", "[1,]",
										"{'a'}", "1 2", "'a", "-",	 "[1"};
	char deep[2000] = "";

	for (size_t i = 0; i < COUNT_OF(texts); i++)
		EXPECT(gives("'int'", texts[i], "not JSON"));
	EXPECT(gives("'string'", "'\xed\xa0\x80'", "not UTF-8"));
	for (int i = 0; i < 60; i++)
		strcat(deep, "{'a':");
	strcat(deep, "1");
	memset(deep + strlen(deep), '}', 60);
	EXPECT(gives(TWINS, deep, "too ambiguous"));
	EXPECT(gives("'int'", memset(deep, '[', sizeof(deep) - 1), "more than 100 deep"));
}
