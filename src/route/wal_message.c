/*
 * Packs a record into a logical message, and unpacks it. Messages that an earlier release wrote may
 * still be in the WAL, so the fields and their order are fixed.
 */
#include "postgres.h"

#include "common/base64.h"

#include "route/format_headers.h"
#include "route/wal_message.h"
#include "route/record_rules.h"
#include "server/packing.h"
#include "server/problem.h"

#define HEAD_SIZE (1 + WAL_MESSAGE_SEAL_SIZE)
#define PARTITION_OF_PARTIAL PG_INT32_MIN

/* More than the lengths, the numbers and the format's headers take. */
#define OVERHEAD_BYTES (64 * 1024)

static const size_t fields[] = {offsetof(Record, topic),	  offsetof(Record, key),
								offsetof(Record, value),	  offsetof(Record, headers),
								offsetof(Record, source),	  offsetof(Record, fault),
								offsetof(Record, bad_headers)};

bool
wal_message_fits(const Record *record)
{
	size_t size = OVERHEAD_BYTES;

	for (size_t i = 0; i < lengthof(fields); i++)
		size += ((const Bytes *) ((const char *) record + fields[i]))->length;
	return size <= WAL_MESSAGE_MAX_BYTES;
}

Bytes
wal_message_wrap(char version, const char *seal, const Record *given)
{
	Record copy = *given, *record = &copy;
	StringInfoData body;
	char *message;
	int room;

	copy.headers = format_headers_add(given);
	initStringInfo(&body);
	pack_uint32(&body, (uint32) (record->is_partial ? PARTITION_OF_PARTIAL : record->partition));
	pack_uint64(&body, (uint64) record->timestamp_ms);
	for (size_t i = 0; i < lengthof(fields); i++)
	{
		const Bytes *field = (const Bytes *) ((const char *) record + fields[i]);

		if (body.len + field->length > WAL_MESSAGE_MAX_BYTES)
			PROBLEM_RAISE(EVENT_TOO_LARGE);
		pack_bytes(&body, *field);
	}
	room = pg_b64_enc_len(body.len);
	message = palloc(HEAD_SIZE + room);
	message[0] = version;
	memcpy(message + 1, seal, WAL_MESSAGE_SEAL_SIZE);
	room = pg_b64_encode((void *) body.data, body.len, message + HEAD_SIZE, room);
	pfree(body.data);
	return (Bytes){message, (size_t) (HEAD_SIZE + room)};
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

void
wal_message_open(Bytes message, Record *record)
{
	int length = (int) message.length - HEAD_SIZE;
	int room = (length / 4 + 1) * 3;
	char *body = palloc(room);
	Unpacker in;

	length = pg_b64_decode(message.data + HEAD_SIZE, length, (void *) body, room);
	in = unpacker_of((Bytes){body, (size_t) Max(length, 0)});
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
