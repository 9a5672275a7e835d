/* Sealed messages. Whatever one holds, the record must be safe to send or have a fault. */
#include "postgres.h"

#include "common/base64.h"

#include "route/wal_message.h"
#include "route/headers.h"
#include "route/record_rules.h"
#include "support.h"
#include "server/packing.h"

#define SEAL "0123456789abcdef0123456789abcdef"

static void
check(const Record *record)
{
	if (!record->source.data || record->partition < RECORD_ANY_PARTITION ||
		record->timestamp_ms < 0 || record->timestamp_ms > RECORD_LATEST_TIMESTAMP_MS ||
		(!record->fault.data && !topic_is_legal(record->topic)))
		abort();
	headers_to_json(record->headers);

	/* It reads every byte of every field. */
	wal_message_wrap('2', SEAL, record);
}

static void
open_and_check(char kind, Bytes content)
{
	StringInfoData text;
	Bytes message;
	Record record;

	initStringInfo(&text);
	appendStringInfo(&text, "%c" SEAL, kind);
	appendBinaryStringInfo(&text, content.data, (int) content.length);
	message = (Bytes){support_copy(text.data, text.len), (size_t) text.len};
	if (!wal_message_has_seal(message, SEAL))
		return;
	for (size_t at = 0; wal_message_next(message, &at, &record);)
		check(&record);
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	int room = pg_b64_enc_len((int) size);
	char *encoded = palloc(room);

	room = pg_b64_encode((const void *) data, (int) size, encoded, room);
	open_and_check('2', (Bytes){encoded, (size_t) room});
	open_and_check('2', (Bytes){(const char *) data, size});
	open_and_check(WAL_MESSAGE_BUNDLE, (Bytes){(const char *) data, size});
	support_reset();
	return 0;
}
