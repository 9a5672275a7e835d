/*
 * A record that is read back from a topic, in each format, and in Avro its schema too. The input
 * changes one place in a valid one, or all of it.
 */
#include "postgres.h"

#include "server/packing.h"
#include "support.h"
#include "verify/record_reader.h"

#define ROW "{\"id\":1,\"a\":[1.5e3,null,{\"b\":\"\\u00e9\"}],\"__deleted\":\"false\"}"
#define ENVELOPE                                                                                   \
	"{\"before\":null,\"after\":" ROW ",\"source\":{\"db\":\"d\",\"table\":\"t\"},\"op\":\"c\"}"
#define CONNECT_SCHEMA                                                                                      \
	"{\"type\":\"struct\",\"name\":\"n\",\"fields\":[{\"type\":\"struct\",\"field\":\"after\",\"fields\":[" \
	"{\"type\":\"bytes\",\"name\":\"D\",\"parameters\":{\"scale\":\"2\"},\"field\":\"id\"},"                \
	"{\"type\":\"array\",\"items\":{\"type\":\"map\",\"values\":{\"type\":\"int32\"}},\"field\":\"a\"}]}]}"
#define AVRO_SCHEMA                                                                                                           \
	"{\"type\":\"record\",\"name\":\"E\",\"namespace\":\"n\",\"fields\":["                                                    \
	"{\"name\":\"before\",\"type\":[\"null\",{\"type\":\"record\",\"name\":\"V\",\"fields\":["                                \
	"{\"name\":\"id\",\"type\":{\"type\":\"bytes\",\"connect.name\":\"D\",\"connect.parameters\":{\"scale\":\"2\"}}},"        \
	"{\"name\":\"a\",\"type\":{\"type\":\"array\",\"items\":[\"null\",\"float\",\"double\",\"boolean\"]}},"                   \
	"{\"name\":\"m\",\"type\":{\"type\":\"map\",\"values\":\"long\"}}]}]},"                                                   \
	"{\"name\":\"after\",\"type\":[\"null\",\"n.V\"]},"                                                                       \
	"{\"name\":\"source\",\"type\":{\"type\":\"record\",\"name\":\"S\",\"fields\":[{\"name\":\"db\",\"type\":\"string\"}]}}," \
	"{\"name\":\"op\",\"type\":\"string\"}]}"
#define AVRO_VALUE                                                                                 \
	"\0\0\0\0\1"                                                                                   \
	"\0"                                                                                           \
	"\2"                                                                                           \
	"\2x"                                                                                          \
	"\4\0\2abcd\0"                                                                                 \
	"\1\6\2k\2\0"                                                                                  \
	"\2d"                                                                                          \
	"\2c"
#define LITERAL(text) ((Bytes){text, sizeof(text) - 1})

enum
{
	FORMAT,
	FLAGS,
	PLACE_HIGH,
	PLACE_LOW,
	DROPPED,
	CHOICES
};

#define IS_FLAT 1
#define CHANGES_SCHEMA 2
#define REPLACES_ALL 4

static Bytes
changed(Bytes valid, const uint8 *data, size_t size)
{
	size_t place = (size_t) (data[PLACE_HIGH] << 8 | data[PLACE_LOW]) % (valid.length + 1);
	size_t rest = Min(place + data[DROPPED], valid.length);
	StringInfoData text;

	if (data[FLAGS] & REPLACES_ALL)
		valid.length = place = rest = 0;
	initStringInfo(&text);
	pack_raw(&text, (Bytes){valid.data, place});
	pack_raw(&text, (Bytes){(const char *) data + CHOICES, size - CHOICES});
	pack_raw(&text, (Bytes){valid.data + rest, valid.length - rest});
	return packed_bytes(&text);
}

static Bytes
copy_of(Bytes bytes)
{
	return (Bytes){support_copy(bytes.data, bytes.length), bytes.length};
}

static Bytes
fetch_schema(void *schema, uint32 id, bool is_own, bool is_key)
{
	return id % 2 ? copy_of(*(const Bytes *) schema) : NULL_BYTES;
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	const Bytes valid[] = {[FORMAT_JSON] = LITERAL(ENVELOPE),
						   [FORMAT_CONNECT_JSON] =
							   LITERAL("{\"schema\":" CONNECT_SCHEMA ",\"payload\":" ENVELOPE "}"),
						   [FORMAT_AVRO] = LITERAL(AVRO_VALUE)};
	Bytes schema = LITERAL(AVRO_SCHEMA), record;
	Capture capture = {0};
	RecordReader *reader;
	ReadValue first, again;
	ReadKey key;

	if (size < CHOICES)
		return 0;
	capture.options.format = data[FORMAT] % lengthof(valid);
	capture.options.is_flat = data[FLAGS] & IS_FLAT;
	record = valid[capture.options.format];

	if (data[FLAGS] & CHANGES_SCHEMA)
		schema = changed(schema, data, size);
	else
		record = changed(record, data, size);
	reader = record_reader_create(&capture, fetch_schema, &schema);
	record_reader_key(reader, copy_of(record), 0, &key);
	copy_of(key.text);

	/* The second time, the schema is known. */
	record_reader_value(reader, copy_of(record), 0, &first);
	record_reader_value(reader, copy_of(record), 0, &again);
	if (first.kind == VALUE_ROW && again.kind == VALUE_ROW && first.digest != again.digest)
		abort();

	/* The valid one must be read as a row, or the changes would reach little. */
	if (size == CHOICES && !data[DROPPED] && !(data[FLAGS] & REPLACES_ALL) &&
		first.kind != VALUE_ROW)
		abort();
	for (int i = 0; i < SOURCE_MEMBER_COUNT; i++)
		if (again.source[i].data)
			copy_of(again.source[i]);
	support_reset();
	return 0;
}
