#include "postgres.h"

#include <time.h>

#include "command/table_names.h"
#include "common/json_scan.h"
#include "server/packing.h"
#include "server/value.h"
#include "unit.h"

static int
sign(int number)
{
	return (number > 0) - (number < 0);
}

static EventId
random_id(void)
{
	return (EventId){unit_random(3) << unit_random(63), unit_random(3) << unit_random(63), 0xAB,
					 (uint16) unit_random(300)};
}

TEST(event_ids_sort_as_text)
{
	char first[EVENT_ID_SIZE], second[EVENT_ID_SIZE];
	EventId parsed;

	event_id_format(&(EventId){0x1A04E80, 0x1A04D30, 0x9DF7C673, 10}, first);
	EXPECT(strcmp(first, "9DF7C673-0000000001A04E80-0000000001A04D30-000A") == 0);
	first[20] = 'x';
	EXPECT(!event_id_parse(first, &parsed) && !event_id_parse("", &parsed));
	for (int i = 0; i < 10000; i++)
	{
		EventId a = random_id(), b = random_id();

		event_id_format(&a, first);
		event_id_format(&b, second);
		EXPECT(sign(event_id_compare(&a, &b)) == sign(strcmp(first, second)));
		EXPECT(event_id_parse(first, &parsed) && event_id_compare(&a, &parsed) == 0);
	}
}

TEST(pg_listeners_table_names)
{
	static const char *const cases[][2] = {{" ", NULL},
										   {"queue.Events", "\"queue\".\"Events\""},
										   {" *.a , b.* ", "*.\"a\",\"b\".*"},
										   {"a\\.b.c\\ d\\,\"", "\"a.b\".\"c d,\"\"\""},
										   {"\\*.o*", "\"*\".\"o*\""},
										   {"events", NULL},
										   {"a.b,", NULL},
										   {"a.b c.d", NULL},
										   {".b", NULL}};

	for (size_t i = 0; i < lengthof(cases); i++)
	{
		char *list = table_names_translate(cases[i][0]);

		EXPECT(list && cases[i][1] ? strcmp(list, cases[i][1]) == 0 : list == cases[i][1]);
		free(list);
	}
}

TEST(topic_names)
{
	static const char *const illegal[] = {NULL, "", ".", "..", "a b", "\xc3\xa9", "a/b"};
	char letters[250];

	memset(letters, 'a', sizeof(letters));
	for (size_t i = 0; i < lengthof(illegal); i++)
		EXPECT(!topic_is_legal(bytes_of(illegal[i])));
	EXPECT(topic_is_legal(bytes_of("...")) && topic_is_legal(bytes_of("A-z_0.9")));
	EXPECT(topic_is_legal((Bytes){letters, 249}) && !topic_is_legal((Bytes){letters, 250}));
}

/* The copy has no terminator, so the sanitizer sees any read past its end. */
static bool
scans_as(const char *json, const char *expected, size_t length)
{
	char *copy = memcpy(malloc(strlen(json)), json, strlen(json));
	JsonScan scan = json_scan(copy, strlen(json));
	Bytes value = json_value(&scan);
	bool same =
		json_finished(&scan) && (!expected || bytes_equal(value, (Bytes){expected, length}));

	free(copy);
	return same;
}

#define SCANS_AS(json, expected) scans_as(json, expected, sizeof(expected) - 1)

TEST(json_values)
{
	EXPECT(SCANS_AS("\"a\\\"b\\\\c\\/\\n\\t and eight more\"", "a\"b\\c/\n\t and eight more"));
	EXPECT(SCANS_AS("\"\\u0000\\u00e9\\u20AC\\ud83d\\ude00\"",
					"\0\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80"));
	EXPECT(SCANS_AS("\"\xff\xfe\"", "\xff\xfe"));
	EXPECT(SCANS_AS(" 12345678901234567890.1230 ", "12345678901234567890.1230"));
	EXPECT(SCANS_AS("{\"a\": [\"}\\\"\", {}]}", "{\"a\": [\"}\\\"\", {}]}"));
}

/* Each escape shifts the rest of a string further, and runs of any length lie between them. */
TEST(json_strings_with_escapes_anywhere)
{
	static const char *const pieces[][2] = {
		{"\\\"", "\""},			 {"\\\\", "\\"},   {"\\n", "\n"},
		{"\\u00e9", "\xc3\xa9"}, {"#", "#"},	   {"]", "]"},
		{"\xa2", "\xa2"},		 {"\xdc", "\xdc"}, {"a", "a"}};

	for (int round = 0; round < 20000; round++)
	{
		char json[512] = "[\"", expected[512] = "";
		uint64_t rarity = 1 + unit_random(12);
		char *copy;
		JsonScan scan;

		for (uint64_t left = unit_random(70); left > 0; left--)
		{
			const char *const *piece =
				pieces[unit_random(rarity) == 0 ? unit_random(4) : 4 + unit_random(5)];

			strcat(json, piece[0]);
			strcat(expected, piece[1]);
		}
		strcat(json, "\",\"after\"]");
		copy = memcpy(malloc(strlen(json)), json, strlen(json));
		scan = json_scan(copy, strlen(json));
		json_open(&scan, '[');
		EXPECT(json_next_element(&scan) && bytes_equal(json_value(&scan), bytes_of(expected)));
		EXPECT(json_next_element(&scan) && bytes_equal(json_value(&scan), bytes_of("after")));
		EXPECT(!json_next_element(&scan) && json_finished(&scan));
		free(copy);
	}
}

TEST(json_mistakes)
{
	static const char *const wrong[] = {"\"open",	   "\"a\\",		  "\"\\x\"",	 "\"\\u12\"",
										"\"\\ud83d\"", "\"\\ude00\"", "{\"a\": [1}", "1 2"};

	for (size_t i = 0; i < lengthof(wrong); i++)
		EXPECT(!scans_as(wrong[i], NULL, 0));
}

TEST(timestamps_match_the_c_library)
{
	TimestampTz timestamp;

	for (int i = 0; i < 10000; i++)
	{
		time_t seconds = (time_t) unit_random(INT64CONST(253402300800));
		struct tm parts;
		char text[64];

		strftime(text, sizeof(text), "%Y-%m-%d %H:%M:%S.25+00", gmtime_r(&seconds, &parts));
		EXPECT(value_to_timestamp(bytes_of(text), &timestamp) &&
			   timestamp_to_unix_ms(timestamp) == (int64) seconds * 1000 + 250);
	}
	EXPECT(value_to_timestamp(bytes_of("2000-01-01"), &timestamp) && timestamp == 0);
	EXPECT(!value_to_timestamp(bytes_of("infinity"), &timestamp));
	EXPECT(!value_to_timestamp(bytes_of("2001-01-01 00:00:00 BC"), &timestamp));
	EXPECT(!value_to_timestamp(bytes_of("2001-01-01 00:00:00+02"), &timestamp));
}

TEST(unpacker_stops_at_its_end)
{
	static const char packed[] = "\xff\xff\xff\xff\0\0\0\2ab\0\0\0\3c";
	Unpacker in = unpacker_of((Bytes){packed, sizeof(packed) - 1});

	EXPECT(!unpack_bytes(&in).data && !in.failed);
	EXPECT(bytes_equal(unpack_bytes(&in), bytes_of("ab")));
	EXPECT(!unpack_bytes(&in).data && in.failed && unpack_uint8(&in) == 0);
}
