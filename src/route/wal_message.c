/*
 * Packs a record into a logical message, and unpacks it. Messages that an earlier release wrote may
 * still be in the WAL, so the fields and their order are fixed.
 */
#include "postgres.h"

#include "route/format_headers.h"
#include "route/wal_message.h"
#include "route/record_rules.h"
#include "server/base64.h"
#include "server/packing.h"
#include "server/problem.h"

#define HEAD_SIZE (1 + WAL_MESSAGE_SEAL_SIZE)
#define PARTITION_OF_PARTIAL PG_INT32_MIN

/* More than the format's headers take. */
#define OVERHEAD_BYTES (64 * 1024)

static const size_t fields[] = {offsetof(Record, topic),	  offsetof(Record, key),
								offsetof(Record, value),	  offsetof(Record, headers),
								offsetof(Record, source),	  offsetof(Record, fault),
								offsetof(Record, bad_headers)};

static Bytes
field_of(const Record *record, size_t number)
{
	return *(const Bytes *) ((const char *) record + fields[number]);
}

static size_t
size_of_body(const Record *record)
{
	size_t size = sizeof(uint32) + sizeof(uint64);

	for (size_t i = 0; i < lengthof(fields); i++)
		size += sizeof(uint32) + field_of(record, i).length;
	return size;
}

bool
wal_message_fits(const Record *record)
{
	return size_of_body(record) + OVERHEAD_BYTES <= WAL_MESSAGE_MAX_BYTES;
}

Bytes
wal_message_wrap(char version, const char *seal, const Record *given)
{
	Record record = *given;
	StringInfoData body;
	size_t size;
	char *message;

	record.headers = format_headers_add(given);
	if ((size = size_of_body(&record)) > WAL_MESSAGE_MAX_BYTES)
		PROBLEM_RAISE(EVENT_TOO_LARGE);
	body = (StringInfoData){.data = palloc(size + 1), .maxlen = (int) size + 1};
	pack_uint32(&body, (uint32) (record.is_partial ? PARTITION_OF_PARTIAL : record.partition));
	pack_uint64(&body, (uint64) record.timestamp_ms);
	for (size_t i = 0; i < lengthof(fields); i++)
		pack_bytes(&body, field_of(&record, i));
	size = HEAD_SIZE + base64_length(body.len);
	message = palloc(size);
	message[0] = version;
	memcpy(message + 1, seal, WAL_MESSAGE_SEAL_SIZE);
	base64_encode(packed_bytes(&body), message + HEAD_SIZE);
	pfree(body.data);
	return (Bytes){message, size};
}

bool
wal_message_bundle(WalBundle *bundle, Bytes message)
{
	/* The first record brings the head. The others bring its last byte, which becomes the space. */
	size_t skipped = bundle->length > 0 ? HEAD_SIZE - 1 : 0;
	char *end = bundle->data + bundle->length;

	Assert(message.data[0] == '2');
	Assert(bundle->length == 0 || wal_message_has_seal(message, bundle->data + 1));
	if (bundle->length + message.length - skipped > sizeof(bundle->data))
		return false;
	memcpy(end, message.data + skipped, message.length - skipped);
	*end = bundle->length > 0 ? ' ' : WAL_MESSAGE_BUNDLE;
	bundle->length += message.length - skipped;
	return true;
}

bool
wal_message_has_seal(Bytes message, const char *seal)
{
	return message.length > HEAD_SIZE && memcmp(message.data + 1, seal, WAL_MESSAGE_SEAL_SIZE) == 0;
}

static bool
headers_are_whole(Bytes headers)
{
	Unpacker in = unpacker_of(headers);
	Bytes name, value;

	while (in.left > 0)
		if (!unpack_header(&in, &name, &value))
			return false;
	return true;
}

/* `text` is the record's part of the message. */
static void
unpack_record(Bytes message, Bytes text, Record *record)
{
	Unpacker in = unpacker_of(base64_decode(text));

	*record = (Record) RECORD_INIT;
	record->partition = (int32) unpack_uint32(&in);
	record->timestamp_ms = (int64) unpack_uint64(&in);
	for (size_t i = 0; i < lengthof(fields); i++)
		*(Bytes *) ((char *) record + fields[i]) = unpack_bytes(&in);
	if (in.failed || in.left > 0 || !record->source.data || !headers_are_whole(record->headers))
	{
		*record = (Record) RECORD_INIT;
		record->source = bytes_of("send()");
		record->value = message;
		record_set_fault(record, "a sealed message in the WAL is malformed; it is the payload");
	}
	format_headers_take(record);
	if ((record->is_partial = record->partition == PARTITION_OF_PARTIAL && record->fault.data))
		record->partition = RECORD_ANY_PARTITION;
	record_finish(record);
}

bool
wal_message_next(Bytes message, size_t *at, Record *record)
{
	size_t start = *at ? *at : HEAD_SIZE;
	const char *space = NULL;
	Bytes text;

	if (start >= message.length)
		return false;
	text = (Bytes){message.data + start, message.length - start};
	if (message.data[0] == WAL_MESSAGE_BUNDLE && (space = memchr(text.data, ' ', text.length)))
		text.length = (size_t) (space - text.data);
	*at = start + text.length + 1;
	unpack_record(message, text, record);
	return true;
}

void
wal_message_open(Bytes message, Record *record)
{
	size_t head = Min(message.length, HEAD_SIZE);

	unpack_record(message, (Bytes){message.data + head, message.length - head}, record);
}
