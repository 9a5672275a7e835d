/*
 * Each use of the key signs a different text, so that no seal can serve for another purpose: the
 * transaction's id for an event, "suppress <id>" and "chunk <id>" for the two marks, and "prefix"
 * for the prefix.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_control.h"
#include "common/hmac.h"
#include "common/sha2.h"
#include "utils/builtins.h"
#include "utils/resowner.h"

#include "store/installation.h"
#include "route/seal.h"
#include "server/problem.h"

StaticAssertDecl(MOCK_AUTH_NONCE_LEN == SEAL_KEY_SIZE && PG_SHA256_DIGEST_LENGTH == SEAL_KEY_SIZE,
				 "the control file's nonce and a digest both serve as keys");
StaticAssertDecl(INSTALLATION_SECRET_SIZE == SEAL_KEY_SIZE, "the secret is version 1's key");

static void
sign(const uint8 *key, const char *text, uint8 *digest)
{
	static ResourceOwner own;
	ResourceOwner caller = CurrentResourceOwner;
	pg_hmac_ctx *hmac;

	/* An HMAC needs a resource owner, and between transactions the relay has none. */
	if (!caller)
		CurrentResourceOwner = own = own ? own : ResourceOwnerCreate(NULL, EXTENSION_NAME);
	hmac = pg_hmac_create(PG_SHA256);

	if (!hmac || pg_hmac_init(hmac, key, SEAL_KEY_SIZE) < 0 ||
		pg_hmac_update(hmac, (const uint8 *) text, strlen(text)) < 0 ||
		pg_hmac_final(hmac, digest, PG_SHA256_DIGEST_LENGTH) < 0)
		PROBLEM_RAISE(HMAC_FAILED);
	pg_hmac_free(hmac);
	CurrentResourceOwner = caller;
}

static void
sign_in_hex(const Sealer *sealer, const char *text, char *seal)
{
	uint8 digest[PG_SHA256_DIGEST_LENGTH];

	sign(sealer->key, text, digest);
	hex_encode((const char *) digest, WAL_MESSAGE_SEAL_SIZE / 2, seal);
}

/* A session prepares its sealer for each transaction, nearly always with the same key. */
static void
use_key(Sealer *sealer, char version, const uint8 *key)
{
	Sealer fresh = {.version = version};
	char seal[WAL_MESSAGE_SEAL_SIZE];

	if (sealer->version == version && memcmp(sealer->key, key, SEAL_KEY_SIZE) == 0)
		return;
	memcpy(fresh.key, key, SEAL_KEY_SIZE);
	sign_in_hex(&fresh, "prefix", seal);
	snprintf(fresh.prefix, sizeof(fresh.prefix), EXTENSION_NAME ".%.16s", seal);
	*sealer = fresh;
}

void
seal_init(Sealer *sealer, uint64 installation)
{
	uint8 key[SEAL_KEY_SIZE];

	/* The control file's value never changes, so the key depends on the installation alone. */
	if (sealer->version == '2' && sealer->installation == installation)
		return;
	sign((const uint8 *) GetMockAuthenticationNonce(),
		 psprintf(EXTENSION_NAME " " UINT64_FORMAT, installation), key);
	use_key(sealer, '2', key);
	sealer->installation = installation;
}

void
seal_init_version_1(Sealer *sealer, const uint8 *secret)
{
	use_key(sealer, '1', secret);
}

/*
 * The latest transaction with this 32-bit id. That is the right one for any that a slot still
 * holds.
 */
static FullTransactionId
with_epoch(TransactionId xid)
{
	FullTransactionId next = ReadNextFullTransactionId();

	return FullTransactionIdFromU64(U64FromFullTransactionId(next) -
									(uint32) (XidFromFullTransactionId(next) - xid));
}

const char *
seal_for(Sealer *sealer, TransactionId xid)
{
	FullTransactionId full = with_epoch(xid);

	if (!FullTransactionIdEquals(sealer->xid, full))
		sign_in_hex(
			sealer,
			psprintf(UINT64_FORMAT, sealer->version == '1' ? xid : U64FromFullTransactionId(full)),
			sealer->seal);
	sealer->xid = full;
	return sealer->seal;
}

uint64
seal_full_xid(TransactionId xid)
{
	return U64FromFullTransactionId(with_epoch(xid));
}

static Bytes
mark_of(const Sealer *sealer, TransactionId xid, char kind, const char *word)
{
	char *mark = palloc(1 + WAL_MESSAGE_SEAL_SIZE);

	mark[0] = kind;
	sign_in_hex(sealer, psprintf("%s " UINT64_FORMAT, word, seal_full_xid(xid)), mark + 1);
	return (Bytes){mark, 1 + WAL_MESSAGE_SEAL_SIZE};
}

Bytes
seal_suppression(const Sealer *sealer, TransactionId xid)
{
	return mark_of(sealer, xid, SEAL_SUPPRESSION, "suppress");
}

Bytes
seal_chunk(const Sealer *sealer, TransactionId xid)
{
	return mark_of(sealer, xid, SEAL_CHUNK, "chunk");
}
