/*
 * A record's headers are packed pairs of name and value (common/record.h). They are JSON where
 * people write or read them: in an outbox's column, in send(), and in a dead letter.
 */
#include "postgres.h"

#include "route/headers.h"
#include "server/encoding.h"
#include "common/json_scan.h"
#include "server/packing.h"
#include "table/stored_json.h"

void
headers_add(StringInfo headers, Bytes name, Bytes value)
{
	pack_bytes(headers, name);
	pack_bytes(headers, value);
}

Bytes
headers_with(Bytes headers, const char *name, Bytes value)
{
	StringInfoData all;

	initStringInfo(&all);
	if (headers.length > 0)
		appendBinaryStringInfo(&all, headers.data, (int) headers.length);
	headers_add(&all, bytes_of(name), value);
	return packed_bytes(&all);
}

static void
add_unless_own(StringInfo headers, Bytes name, Bytes value)
{
	if (!JSON_IS(name, HEADER_ID))
		headers_add(headers, name, value);
}

static void
add_members(StringInfo headers, JsonScan *scan)
{
	Bytes name;

	json_open(scan, '{');
	while (json_next_member(scan, &name))
		add_unless_own(headers, name, json_value(scan));
}

/*
 * Reads {"key": ..., "value": ...}. Any other member fails the scan, so that it is not lost unseen.
 */
static void
add_pair(StringInfo headers, JsonScan *scan)
{
	Bytes member, name = NULL_BYTES, value = NULL_BYTES;

	json_open(scan, '{');
	while (json_next_member(scan, &member))
		if (JSON_IS(member, "key") && json_peek(scan) == '"')
			name = json_value(scan);
		else if (JSON_IS(member, "value"))
			value = json_value(scan);
		else
			scan->failed = true;
	if (name.data)
		add_unless_own(headers, name, value);
	else
		scan->failed = true;
}

bool
headers_add_json(StringInfo headers, Bytes json)
{
	/* The scanner writes over its text, and the column may serve as the payload too. */
	char *copy = memcpy(palloc(json.length + 1), json.data, json.length);
	JsonScan scan = json_scan(copy, json.length);
	int before = headers->len;
	char first = json_peek(&scan);

	if (first == '[')
		for (json_open(&scan, '['); json_next_element(&scan);)
			add_pair(headers, &scan);
	else if (first == 'n')
		scan.failed = json_value(&scan).data != NULL;
	else if (first)
		add_members(headers, &scan);
	if (json_finished(&scan))
		return true;
	headers->len = before;
	return false;
}

Bytes
headers_find(Bytes headers, const char *wanted)
{
	Unpacker in = unpacker_of(headers);
	Bytes name, value;

	while (unpack_header(&in, &name, &value))
		if (bytes_equal(name, bytes_of(wanted)))
			return value;
	return NULL_BYTES;
}

char *
headers_to_json(Bytes headers)
{
	Unpacker in = unpacker_of(headers);
	StringInfoData json;
	Bytes name, value;

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	while (unpack_header(&in, &name, &value))
		stored_json_print(&json, encoding_from_utf8(name),
						  value.data ? encoding_from_utf8(value) : NULL);
	appendStringInfoChar(&json, '}');
	return json.data;
}
