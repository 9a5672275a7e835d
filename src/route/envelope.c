#include "postgres.h"

#include "common/base64.h"
#include "common/hmac.h"
#include "common/sha2.h"
#include "utils/builtins.h"
#include "utils/resowner.h"

#include "route/envelope.h"
#include "text/packing.h"

#define ENVELOPE_VERSION '1'
#define HEAD_SIZE (1 + ENVELOPE_SEAL_SIZE)

static const size_t fields[] = {offsetof(Record, topic),	  offsetof(Record, key),
								offsetof(Record, value),	  offsetof(Record, headers),
								offsetof(Record, source),	  offsetof(Record, fault),
								offsetof(Record, bad_headers)};

static void
sign(const Sealer *sealer, const char *text, char *seal)
{
	static ResourceOwner own;
	ResourceOwner caller = CurrentResourceOwner;
	uint8 digest[PG_SHA256_DIGEST_LENGTH];
	pg_hmac_ctx *hmac;

	/* An HMAC needs a resource owner, and between transactions the relay has none. */
	if (!caller)
		CurrentResourceOwner = own = own ? own : ResourceOwnerCreate(NULL, EXTENSION_NAME);
	hmac = pg_hmac_create(PG_SHA256);

	if (!hmac || pg_hmac_init(hmac, sealer->secret, sizeof(sealer->secret)) < 0 ||
		pg_hmac_update(hmac, (const uint8 *) text, strlen(text)) < 0 ||
		pg_hmac_final(hmac, digest, sizeof(digest)) < 0)
		elog(ERROR, "could not compute an HMAC");
	pg_hmac_free(hmac);
	CurrentResourceOwner = caller;
	hex_encode((const char *) digest, ENVELOPE_SEAL_SIZE / 2, seal);
}

static const char *
seal_for(Sealer *sealer, TransactionId xid)
{
	if (sealer->xid != xid)
		sign(sealer, psprintf("%u", xid), sealer->seal);
	sealer->xid = xid;
	return sealer->seal;
}

char *
envelope_prefix(const Sealer *sealer)
{
	char seal[ENVELOPE_SEAL_SIZE];

	sign(sealer, "prefix", seal);
	return psprintf(EXTENSION_NAME ".%.16s", seal);
}

Bytes
envelope_wrap(Sealer *sealer, TransactionId xid, const Record *record)
{
	StringInfoData body;
	char *message;
	int room;

	initStringInfo(&body);
	pack_uint32(&body, (uint32) record->partition);
	pack_uint64(&body, (uint64) record->timestamp_ms);
	for (size_t i = 0; i < lengthof(fields); i++)
	{
		const Bytes *field = (const Bytes *) ((const char *) record + fields[i]);

		if (body.len + field->length > ENVELOPE_MAX_BYTES)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("an event of more than 256 MB cannot be sent"),
					errhint("Store the data elsewhere and send a reference to it."));
		pack_bytes(&body, *field);
	}
	room = pg_b64_enc_len(body.len);
	message = palloc(HEAD_SIZE + room);
	message[0] = ENVELOPE_VERSION;
	memcpy(message + 1, seal_for(sealer, xid), ENVELOPE_SEAL_SIZE);
	room = pg_b64_encode((void *) body.data, body.len, message + HEAD_SIZE, room);
	pfree(body.data);
	return (Bytes){message, (size_t) (HEAD_SIZE + room)};
}

bool
envelope_open(Sealer *sealer, TransactionId xid, Bytes message, Record *record)
{
	int length = (int) message.length - HEAD_SIZE;
	char *body;
	Unpacker in;

	if (length <= 0 || memcmp(message.data + 1, seal_for(sealer, xid), ENVELOPE_SEAL_SIZE) != 0)
		return false;
	body = palloc(pg_b64_dec_len(length));
	length = pg_b64_decode(message.data + HEAD_SIZE, length, (void *) body, pg_b64_dec_len(length));
	in = unpacker_of((Bytes){body, (size_t) Max(length, 0)});
	record->partition = (int32) unpack_uint32(&in);
	record->timestamp_ms = (int64) unpack_uint64(&in);
	for (size_t i = 0; i < lengthof(fields); i++)
		*(Bytes *) ((char *) record + fields[i]) = unpack_bytes(&in);
	if (message.data[0] != ENVELOPE_VERSION || in.failed)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("an event in the WAL is in an unknown format"),
				errhint("Install the version of pglsn_kafka that wrote it, or a later one."));
	return true;
}
