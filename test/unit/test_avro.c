/* JSON to Avro at its edges. The bytes follow from Avro's specification. */
#include <stdio.h>
#include <time.h>

#include "common/zigzag.h"
#include "sender/registry/avro_check.h"
#include "sender/registry/avro_encode.h"
#include "unit.h"

#define LOGICAL(type, name) "{'type':'" type "','logicalType':'" name "'}"
#define DECIMAL "{'type':'bytes','logicalType':'decimal','precision':5,'scale':2}"
#define FIXED_DECIMAL "{'type':'fixed','name':'F','size':2,'logicalType':'decimal','precision':9}"
#define RECORD(name, fields) "{'type':'record','name':'" name "','fields':[" fields "]}"
#define PAIR                                                                                       \
	RECORD("P", "{'name':'a','type':'int'},{'name':'b','type':'bytes','default':'\\u00ff'}")
#define TWINS                                                                                      \
	RECORD("A", "{'name':'a','type':['null','A'," RECORD("B", "{'name':'a','type':['A','B']}") "]}")

#define FIELD(name, type) "{'name':'" name "','type':" type "}"
#define OPTIONAL(name) "{'name':'" name "','type':['null','int'],'default':null}"
#define MILLIS LOGICAL("long", "timestamp-millis")
#define DATE LOGICAL("int", "date")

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
gives_with(AvroIgnored *ignored, const char *schema_text, const char *json_text,
		   const char *expected)
{
	char *text = with_quotes(schema_text), *json = with_quotes(json_text), found[400] = "";
	AvroSchema *schema = avro_schema_create();
	AvroWork work = {0}, other = {0};
	const char *misfit = found;
	Bytes avro;
	bool good;

	if (avro_schema_add(schema, text, found, sizeof(found)) &&
		!(misfit = avro_encode(&work, schema, bytes_of(json), ignored, &avro)))
	{
		for (size_t i = 0; i < MIN(avro.length, sizeof(found) / 2 - 1); i++)
			sprintf(found + 2 * i, "%02x", (unsigned char) avro.data[i]);
		EXPECT(!avro_check(&other, schema, avro));
		EXPECT(avro.length == 0 || schema->root->kind == AVRO_BYTES ||
			   avro_check(&other, schema, (Bytes){avro.data, avro.length - 1}));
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

static bool
gives(const char *schema, const char *json, const char *expected)
{
	return gives_with(NULL, schema, json, expected);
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
	EXPECT(gives(RECORD("R", FIELD("d", DECIMAL)), "{'d':1.28}", "040080"));
	EXPECT(gives(RECORD("R", FIELD("d", DECIMAL)), "{'d':'-1.280'}", "0280"));
	EXPECT(gives(RECORD("R", FIELD("d", DECIMAL)), "{'d':-1.29}", "04ff7f"));
	EXPECT(gives(RECORD("R", FIELD("d", DECIMAL)), "{'d':-0}", "0200"));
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

TEST(avro_times_are_taken_in_each_form_of_iso_8601)
{
	static const char *const epochs[] = {"'1970-01-01T00:00Z'",
										 "'1970-01-01T01+01'",
										 "'19700101T053000,000+0530'",
										 "'1970-001T00:00Z'",
										 "'1970001T0000Z'",
										 "'1970-W01-4T00:00Z'",
										 "'1970W014T00Z'",
										 "'1969-12-31T24:00:00.0Z'",
										 "'+001970-01-01T00:00:00.000Z'",
										 "'1970-01-01T00:09:21+00:09:21[Europe/Paris]'",
										 "'1970-01-01T02:00+02:00[GMT+02:00][u-ca=iso8601]'",
										 "'1969-12-31 21:00:00 -0300 -03'",
										 "'1970-01-01 00:00:00 +0000 UTC m=+0.000707869'"};
	static const char *const others[] = {"'1970-01-01T24:00:01Z'",
										 "'1970-01-01T24:00:00.0001Z'",
										 "'1970-01-01T00:30.5Z'",
										 "'1970-366T00:00Z'",
										 "'1971-W53-1T00:00Z'",
										 "'1970-01-01T00:00[UTC]'",
										 "'1970-01-01T00:00Z[a'",
										 "'1970-01-01 01:00:00 CET'",
										 "'1970-01-01 01:00 +01 PM x'",
										 "'1970-01-01'",
										 "'1700000000'",
										 "'70-01-01T00:00Z'",
										 "'infinity'",
										 "'1972-12-31T23:59:60Z'",
										 "'1970-0101T00:00Z'"};

	for (size_t i = 0; i < COUNT_OF(epochs); i++)
		EXPECT(gives(MILLIS, epochs[i], "00"));
	for (size_t i = 0; i < COUNT_OF(others); i++)
		EXPECT(gives(MILLIS, others[i], "is not a timestamp"));
	EXPECT(gives(LOGICAL("int", "time-millis"), "'00:01'", "c0a907"));
	EXPECT(gives(LOGICAL("int", "time-millis"), "'T000100'", "c0a907"));
	EXPECT(gives(LOGICAL("int", "time-millis"), "'120000'", "not a time"));
	EXPECT(gives(LOGICAL("int", "time-millis"), "'24:00:00'", "not a time"));
	EXPECT(gives(LOGICAL("int", "time-millis"), "-1", "not a time"));
	EXPECT(gives(LOGICAL("int", "time-millis"), "'12:00+01:00'", "not a time"));
}

/* Java printed these for the least and the greatest count of each type. */
TEST(avro_times_reach_the_ends_of_their_types)
{
	const char *least = "ffffffffffffffffff01", *most = "feffffffffffffffff01";

	EXPECT(gives(MILLIS, "'-292275055-05-16T16:47:04.192Z'", least));
	EXPECT(gives(MILLIS, "'+292278994-08-17T07:12:55.807Z'", most));
	EXPECT(gives(MILLIS, "'+292278994-08-17T07:12:55.808Z'", "out of"));
	EXPECT(gives(MILLIS, "'+1000000000-12-31T23:59:59.999999999Z'", "out of"));
	EXPECT(gives(LOGICAL("long", "timestamp-nanos"), "'1677-09-21T00:12:43.145224192Z'", least));
	EXPECT(gives(LOGICAL("long", "timestamp-nanos"), "'1677-09-21T00:12:43.145224191Z'", "out of"));
	EXPECT(gives(DATE, "'-5877641-06-23'", "ffffffff0f"));
	EXPECT(gives(DATE, "'+5881580-07-11'", "feffffff0f"));
	EXPECT(gives(DATE, "'5881580-07-12'", "out of"));
	EXPECT(gives(DATE, "'0000-01-01'", "cfea57"));
	EXPECT(gives(DATE, "'0001-01-01 BC'", "cfea57"));
	EXPECT(gives(DATE, "'0000-01-01 BC'", "not a date"));
}

TEST(avro_dates_agree_with_the_c_library)
{
	static const char *const forms[] = {"'%F'", "'%Y%m%d'", "'%Y-%j'", "'%G-W%V-%u'"};

	for (int i = 0; i < 2000; i++)
	{
		int64_t days = (int64_t) unit_random(2000000) - 300000;
		time_t seconds = (time_t) days * 86400;
		char text[40], zigzag[ZIGZAG_MOST_BYTES], hex[40] = "";
		struct tm fields;

		strftime(text, sizeof(text), forms[i % 4], gmtime_r(&seconds, &fields));
		for (size_t at = 0, length = zigzag_put(zigzag, days); at < length; at++)
			sprintf(hex + 2 * at, "%02x", (unsigned char) zigzag[at]);
		EXPECT(gives(DATE, text, hex));
	}
}

TEST(avro_a_value_with_two_readings_is_refused)
{
	const char *sale = RECORD("S", FIELD("n", "['null','int']") "," FIELD("d", DECIMAL));
	const char *twins =
		"[" RECORD("Charge", FIELD("a", "'int'")) "," RECORD("Refund", FIELD("a", "'int'")) "]";
	const char *map_or_int = "['int',{'type':'map','values':'int'}]";

	EXPECT(gives("['null'," DECIMAL "]", "{'bytes':'19'}", "the bytes of one"));
	EXPECT(gives("['null'," FIXED_DECIMAL "]", "{'F':'19'}", "the bytes of one"));
	EXPECT(gives(sale, "{'n':{'int':1},'d':'19'}", "\"d\" could be"));
	EXPECT(gives(sale, "{'n':1,'d':'19'}", "020204076c"));
	EXPECT(gives("['null'," DECIMAL "]", "{'bytes':19}", "0204076c"));

	/* As bytes, these would have too many digits, or the wrong size. */
	EXPECT(gives("['null'," DECIMAL "]", "{'bytes':'19.0'}", "0204076c"));
	EXPECT(gives("['null'," FIXED_DECIMAL "]", "{'F':'1'}", "020001"));

	EXPECT(gives(twins, "{'a':1}", "fits both Charge and Refund"));
	EXPECT(gives(twins, "{'Refund':{'a':1}}", "0202"));
	EXPECT(
		gives("[" RECORD("A", OPTIONAL("a")) "," RECORD("B", OPTIONAL("a") "," OPTIONAL("b")) "]",
			  "{'a':1}", "000202"));
	EXPECT(gives("[{'type':'enum','name':'A','symbols':['x']},"
				 "{'type':'enum','name':'B','symbols':['x']}]",
				 "'x'", "fits both A and B"));
	EXPECT(gives(map_or_int, "{'int':1}", "fits both map and int"));
	EXPECT(gives(map_or_int, "{'map':{'int':1}}", "020206696e740200"));
	EXPECT(gives(map_or_int, "{'a':1,'b':2,'a':3}", "\"a\" is there twice"));
	EXPECT(gives(map_or_int, "{'a':1,'b':1,'c':1,'d':1,'e':1,'f':1,'g':1,'h':1,'i':1,'c':1}",
				 "\"c\" is there twice"));
}

TEST(avro_defaults_uuids_and_bare_bytes_are_written_as_by_confluent)
{
	EXPECT(
		gives(RECORD("R", "{'name':'a','type':['float','int'],'default':0}"), "{}", "0000000000"));
	EXPECT(gives("{'type':'fixed','name':'U','size':16,'logicalType':'uuid'}",
				 "'0198C1DE-5a3b-7c4d-8e5f-60718293a4b5'", "0198c1de5a3b7c4d8e5f60718293a4b5"));
	EXPECT(gives("'bytes'", "'\\\\x00ff'", "00ff"));
	EXPECT(gives("'bytes'", "'\\\\x'", ""));
	EXPECT(gives(DECIMAL, "1.28", "0080"));
	EXPECT(gives("['bytes']", "'\\\\x00ff'", "000400ff"));
}

TEST(avro_ignores_only_members_that_no_branch_has_a_use_for)
{
	AvroIgnored ignored = {.is_schema_fresh = true};
	const char *cash_or_card = "[" RECORD("Cash", OPTIONAL("a")) "," RECORD(
		"Card", OPTIONAL("a") "," FIELD("number", "'int'")) "]";
	const char *nested = "[" RECORD("A", FIELD("x", RECORD("P", OPTIONAL("p")))) "," RECORD(
		"B", FIELD("x", RECORD("Q", OPTIONAL("p") "," OPTIONAL("q")))) "]";

	EXPECT(gives(PAIR, "{'a':1,'z':{}}", "the format avro_ignore_unknown"));
	EXPECT(gives_with(&ignored, PAIR, "{'z':{},'a':1,'z':2}", "0202ff"));
	EXPECT(gives_with(&ignored, PAIR, "{'z':{},'a':1,'a':2}", "\"a\" is there twice"));
	EXPECT(gives_with(&ignored, cash_or_card, "{'number':1,'z':1}", "020002"));
	EXPECT(gives_with(&ignored, cash_or_card, "{'a':1,'z':1}", "000202"));
	EXPECT(gives_with(&ignored, cash_or_card, "{'Card':{'number':1,'z':1}}", "020002"));
	EXPECT(gives_with(&ignored, cash_or_card, "{'number':'x'}", "another branch"));
	EXPECT(gives_with(&ignored, cash_or_card, "{'Card':{'number':'x'}}", "is a string"));
	EXPECT(gives_with(&ignored, nested, "{'x':{'q':1}}", "02000202"));
	EXPECT(gives_with(&ignored, nested, "{'x':{'q':1,'z':1}}", "fits both A and B"));

	ignored.is_schema_fresh = false;
	EXPECT(gives_with(&ignored, PAIR, "{'a':1,'z':1}", "0202ff") && !ignored.met_new);
	EXPECT(gives_with(&ignored, PAIR, "{'a':1,'y':1}", "0202ff") && ignored.met_new);
}

TEST(avro_long_decimals_are_exact)
{
	const char *wide = "{'type':'bytes','logicalType':'decimal','precision':40}";

	EXPECT(gives(wide, "340282366920938463463374607431768211455",
				 "00ffffffffffffffffffffffffffffffff"));
	EXPECT(gives(wide, "-170141183460469231731687303715884105728",
				 "80000000000000000000000000000000"));
	EXPECT(gives(wide, "1e16", "2386f26fc10000"));
}

/* Six characters make a decimal of a thousand digits. */
TEST(avro_work_that_a_small_payload_causes_is_bounded)
{
	static char payload[200001];

	for (size_t at = 0; at + 6 < sizeof(payload); at += 6)
		memcpy(payload + at, at ? ",1e999" : "[1e999", 6);
	strcat(payload, "]");
	EXPECT(
		gives("{'type':'array','items':{'type':'bytes','logicalType':'decimal','precision':1000}}",
			  payload, "too large"));
}
