/*
 * Dead letters and messages in the WAL have a place for headers but none for a format. So
 * Record.serialization and Record.subject travel as two headers, which are taken off again when the
 * record is read back.
 */
#include "postgres.h"

#include "route/format_headers.h"
#include "route/headers.h"
#include "route/record_rules.h"
#include "server/packing.h"

static const char *const names[] = {[SERIALIZE_NONE] = "raw",
									[SERIALIZE_AVRO] = "avro",
									[SERIALIZE_AVRO_IGNORE_UNKNOWN] = "avro_ignore_unknown",
									[SERIALIZE_AVRO_BINARY] = "avro_binary",
									[SERIALIZE_JSON_SCHEMA] = "json_schema",
									[SERIALIZE_OWN_AVRO] = "captured_avro"};

Bytes
format_headers_add(const Record *record)
{
	StringInfoData headers;

	if (record->serialization == SERIALIZE_NONE)
		return record->headers;
	initStringInfo(&headers);
	headers_add(&headers, bytes_of(HEADER_FORMAT), bytes_of(names[record->serialization]));
	if (record->subject.data)
		headers_add(&headers, bytes_of(HEADER_SUBJECT), record->subject);
	if (record->headers.length > 0)
		appendBinaryStringInfo(&headers, record->headers.data, (int) record->headers.length);
	return packed_bytes(&headers);
}

void
format_headers_keep(StringInfo headers, Bytes former)
{
	static const char *const ours[] = {HEADER_FORMAT, HEADER_SUBJECT};

	if (headers_find(packed_bytes(headers), HEADER_FORMAT).data)
		return;
	for (size_t i = 0; i < lengthof(ours); i++)
		if (headers_find(former, ours[i]).data)
			headers_add(headers, bytes_of(ours[i]), headers_find(former, ours[i]));
}

Bytes
format_headers_drop(Bytes headers)
{
	Unpacker in = unpacker_of(headers);
	StringInfoData others;
	Bytes name, value;

	if (!headers_find(headers, HEADER_FORMAT).data && !headers_find(headers, HEADER_SUBJECT).data)
		return headers;
	initStringInfo(&others);
	while (unpack_header(&in, &name, &value))
		if (!bytes_equal(name, bytes_of(HEADER_FORMAT)) &&
			!bytes_equal(name, bytes_of(HEADER_SUBJECT)))
			headers_add(&others, name, value);
	return packed_bytes(&others);
}

void
format_headers_take(Record *record)
{
	Bytes format = headers_find(record->headers, HEADER_FORMAT), subject;
	size_t serialization = 0;

	if (!format.data)
		return;
	subject = headers_find(record->headers, HEADER_SUBJECT);
	while (serialization < lengthof(names) && !bytes_equal(format, bytes_of(names[serialization])))
		serialization++;
	if (serialization == SERIALIZE_OWN_AVRO)
		record_set_fault(
			record,
			"it is a captured row in Avro, whose schema is not kept; a snapshot sends the row");
	else if (serialization == lengthof(names))
		record_set_fault(record,
						 "its header " HEADER_FORMAT
						 " is not raw, avro, avro_ignore_unknown, avro_binary or json_schema");
	else if (subject.data && !subject_is_legal(subject))
		record_set_fault(record, "its header " HEADER_SUBJECT " is invalid (" SUBJECT_RULE ")");
	else
	{
		record->serialization = (uint8) serialization;
		record->subject = serialization == SERIALIZE_NONE ? NULL_BYTES : subject;
		record->headers = format_headers_drop(record->headers);
	}
}
