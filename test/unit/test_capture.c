/*
 * A captured table's changes as records. The expected ones are those that Debezium documents, with
 * the differences that the manual names.
 */
#include "postgres.h"

#include "captures.h"
#include "format/own_schemas.h"
#include "route/debezium.h"
#include "route/headers.h"
#include "unit.h"

#define SKIPPING(operations) ",\"options\":{\"skipped.operations\":\"" operations "\"}"

/* One second into the year 2000, which began 946684800 seconds after 1970. */
static const Provenance streamed = {1000000, 77, 200, 100, false};

static char *
text_of(Bytes bytes)
{
	return bytes.data ? pnstrdup(bytes.data, bytes.length) : "(null)";
}

static Record
record_of(const Captured *captured, const CapturedEvent *event, const Provenance *provenance)
{
	Record record;

	debezium_format(debezium_create(captured, "p", "shop"), event, provenance, &record);
	return record;
}

static CapturedEvents
events_of(const Captured *captured, const char *old, const char *new)
{
	CapturedChange change = captures_change(captured, old, new);
	CapturedEvents events;

	captured_events(captured, &change, &events);
	return events;
}

static Record
nth_record(const Captured *captured, const char *old, const char *new, int number)
{
	CapturedEvents events = events_of(captured, old, new);

	EXPECT(number < events.count);
	return record_of(captured, &events.events[number], &streamed);
}

/* Each event's operation, with x for a tombstone, and its key. */
static const char *
summary_of(CapturedEvents events)
{
	const char *text = "";

	for (int i = 0; i < events.count; i++)
		text = psprintf("%s%c%s", text, "cudrtx"[events.events[i].kind],
						text_of(events.events[i].keyed[0]));
	return text;
}

static bool
total_is_not_zero(Evaluation *evaluation, const Row *row, Record *record)
{
	return !bytes_equal(row->values[1], bytes_of("0"));
}

TEST(capture_makes_the_events_of_each_change)
{
	static const char *const cases[][4] = {
		{AS("json", "debezium"), NULL, "1,5,a", "c1"},
		{AS("json", "debezium"), "1,5,a", "1,6,a", "u1"},
		{AS("json", "debezium"), "1,5,a", "2,5,a", "d1x1c2"},
		{AS("json", "debezium"), "1,5,a", NULL, "d1x1"},
		{AS("json", "flat"), "1,5,a", "2,5,a", "x1c2"},
		{AS("json", "debezium") SKIPPING("d"), "1,5,a", "2,5,a", "c2"},
		{AS("json", "debezium") SKIPPING("c,u"), "1,5,a", "1,6,a", ""},
		{AS("json", "debezium") ",\"options\":{\"tombstones.on.delete\":false}", "1,5,a", NULL,
		 "d1"},

		/* Into the filter, out of it, and outside it. */
		{AS("json", "debezium"), "1,0,a", "1,5,a", "c1"},
		{AS("json", "debezium"), "1,5,a", "1,0,a", "d1x1"},
		{AS("json", "debezium"), NULL, "1,0,a", ""},
		{AS("json", "debezium"), "1,0,a", NULL, ""}};

	for (size_t i = 0; i < lengthof(cases); i++)
		EXPECT_TEXT(summary_of(events_of(captures_make(cases[i][0], true, total_is_not_zero),
										 cases[i][1], cases[i][2])),
					cases[i][3]);
}

TEST(capture_deletes_a_retried_row_that_is_gone_or_filtered_out)
{
	Captured *captured = captures_make(AS("json", "flat"), true, total_is_not_zero);
	const struct
	{
		ReadRow row;
		const char *events;
	} cases[] = {{{captures_values("1,5,a"), .exists = true}, "r1"},
				 {{captures_values("1,0,a"), .exists = true}, ""},
				 {{captures_values("1,5,a"), .exists = false}, ""},
				 {{captures_values("1,0,a"), .exists = true, .is_retry = true}, "x1"},
				 {{captures_values("1,-,-"), .is_retry = true}, "x1"}};
	CapturedEvents events;

	for (size_t i = 0; i < lengthof(cases); i++)
	{
		captured_events_of_read(captured, &cases[i].row, &events);
		EXPECT_TEXT(summary_of(events), cases[i].events);
	}
}

TEST(capture_writes_the_envelope)
{
	Captured *captured = captures_make(AS("json", "debezium"), false, NULL);
	Record record = nth_record(captured, NULL, "1,5,-", 0);
	Bytes *row = captures_values("1,5,a");
	const char *read =
		text_of(record_of(captured, &(CapturedEvent){CAPTURED_READ, .after = row, .keyed = row},
						  &(Provenance){1000000, 77, 200, 100, true})
					.value);

	EXPECT_TEXT(text_of(record.topic), "p.s.t");
	EXPECT_TEXT(text_of(record.key), "{\"id\":1}");
	EXPECT_TEXT(text_of(record.value),
				"{\"before\":null,\"after\":{\"id\":1,\"total\":5,\"note\":null},"
				"\"source\":{\"version\":\"pglsn_kafka\",\"connector\":\"postgresql\","
				"\"name\":\"p\",\"ts_ms\":946684801000,\"snapshot\":\"false\",\"db\":\"shop\","
				"\"sequence\":\"[\\\"200\\\",\\\"100\\\"]\",\"ts_us\":946684801000000,"
				"\"ts_ns\":946684801000000000,\"schema\":\"s\",\"table\":\"t\",\"txId\":77,"
				"\"lsn\":100,\"xmin\":null,\"origin\":null,\"origin_lsn\":null},"
				"\"transaction\":null,\"op\":\"c\",\"ts_ms\":946684801000,"
				"\"ts_us\":946684801000000,\"ts_ns\":946684801000000000}");
	EXPECT(strstr(read, "\"snapshot\":\"incremental\"") &&
		   strstr(read, "\"txId\":null,\"lsn\":null") && strstr(read, "\"op\":\"r\""));
}

static char *
images_of(Record record)
{
	char *value = text_of(record.value);

	return pnstrdup(value, strstr(value, ",\"source\"") - value);
}

TEST(capture_fills_in_what_the_wal_lacks)
{
	Captured *keyed = captures_make(AS("json", "debezium"), false, NULL);
	Captured *full = captures_make(AS("json", "debezium"), true, NULL);
	const char *update = "{\"before\":null,\"after\":{\"id\":1,\"total\":6,"
						 "\"note\":\"__debezium_unavailable_value\"}";

	EXPECT_TEXT(images_of(nth_record(keyed, "", "1,6,?", 0)), update);
	EXPECT_TEXT(images_of(nth_record(keyed, "1,-,-", "1,6,?", 0)), update);
	EXPECT_TEXT(images_of(nth_record(full, "1,5,a", "1,6,?", 0)),
				"{\"before\":{\"id\":1,\"total\":5,\"note\":\"a\"},\"after\":{\"id\":1,\"total\":6,"
				"\"note\":\"a\"}");
	EXPECT_TEXT(images_of(nth_record(keyed, "1,-,-", NULL, 0)),
				"{\"before\":{\"id\":1,\"total\":0,\"note\":null},\"after\":null");
}

TEST(capture_links_the_records_of_a_changed_key)
{
	static const char *const expected[][3] = {{"{\"id\":1}", "__debezium.newkey", "{\"id\":2}"},
											  {"{\"id\":1}", "__debezium.newkey", "{\"id\":2}"},
											  {"{\"id\":2}", "__debezium.oldkey", "{\"id\":1}"}};
	Captured *captured = captures_make(AS("json", "debezium"), false, NULL);

	for (int i = 0; i < 3; i++)
	{
		Record record = nth_record(captured, "1,-,-", "2,5,a", i);

		EXPECT_TEXT(text_of(record.key), expected[i][0]);
		EXPECT_TEXT(text_of(headers_find(record.headers, expected[i][1])), expected[i][2]);
		EXPECT(!record.value.data == (i == 1));
	}
}

TEST(capture_writes_schemas)
{
	Record json =
		nth_record(captures_make(AS("connect_json", "flat"), false, NULL), NULL, "1,5,a", 0);
	Record avro = nth_record(captures_make(AS("avro", "flat"), false, NULL), NULL, "1,5,a", 0);
	Record whole = nth_record(captures_make(AS("avro", "debezium"), false, NULL), NULL, "1,5,a", 0);
	const char *envelope = own_schemas_text(whole.value_schema);

	EXPECT_TEXT(text_of(json.key),
				"{\"schema\":{\"type\":\"struct\",\"fields\":[{\"type\":\"int32\","
				"\"optional\":false,\"field\":\"id\"}],\"optional\":false,"
				"\"name\":\"p.s.t.Key\"},\"payload\":{\"id\":1}}");
	EXPECT_TEXT(own_schemas_text(avro.key_schema),
				"{\"type\":\"record\",\"name\":\"Key\",\"namespace\":\"p.s.t\","
				"\"fields\":[{\"name\":\"id\",\"type\":\"int\"}],\"connect.name\":\"p.s.t.Key\"}");
	EXPECT_TEXT(text_of(avro.key), "\x02");
	EXPECT_TEXT(text_of(avro.value), "\x02\x0A\x02\x02\x61");

	/* No row before, and then the row after, whose record the schema has defined by then. */
	EXPECT(memcmp(whole.value.data, "\x00\x02\x02\x0A\x02\x02\x61", 7) == 0);
	EXPECT(strstr(envelope, "{\"name\":\"after\",\"type\":[\"null\",\"Value\"],\"default\":null}"));
	EXPECT(whole.key_schema == avro.key_schema && whole.value_schema != avro.value_schema);
}

TEST(capture_keeps_the_key_of_a_faulty_row_or_drops_its_topic)
{
	Captured *captured = captures_make(AS("json", "flat"), false, NULL);
	Record keyed = nth_record(captured, NULL, "1,five,a", 0);
	Record keyless = nth_record(captured, "", "?,5,a", 0);

	EXPECT(keyed.fault.data && keyed.topic.data);
	EXPECT_TEXT(text_of(keyed.row_key), "{\"table\":20000,\"columns\":[\"id\"],\"key\":[\"1\"]}");
	EXPECT(keyless.fault.data && !keyless.topic.data && !keyless.row_key.data);
}

/* A format keeps the text of the last event's times and transaction id. */
TEST(capture_writes_a_record_the_same_whatever_came_before)
{
	static const char *const arguments[] = {AS("json", "debezium"), AS("avro", "debezium")};

	for (size_t i = 0; i < lengthof(arguments); i++)
	{
		Captured *captured = captures_make(arguments[i], true, NULL);
		DebeziumFormat *format = debezium_create(captured, "p", "shop");
		CapturedEvents events = events_of(captured, "1,5,a", "1,6,b");

		for (int round = 0; round < 200; round++)
		{
			static const int64 times[] = {0, 1, 1000, -946684800000000, -946684800000001};
			Provenance provenance = {times[unit_random(lengthof(times))], unit_random(3) * 999,
									 unit_random(2), unit_random(2), unit_random(4) == 0};
			Record record;

			debezium_format(format, events.events, &provenance, &record);
			EXPECT(
				bytes_equal(record.value, record_of(captured, events.events, &provenance).value));
		}
	}
}
