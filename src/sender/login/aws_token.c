#include <stdio.h>

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "common/version.h"
#include "sender/login/aws_iam.h"
#include "sender/login/aws_token.h"
#include "sender/http.h"

#define SERVICE "kafka-cluster"
#define ALGORITHM "AWS4-HMAC-SHA256"
#define LIFE_SECONDS 900

#define FORMAT(...) SCRATCH_FORMAT(scratch, __VA_ARGS__)
#define ESCAPED(text) ((char *) scratch_keep(scratch, http_escape(text)))

static const char *
hex_of(Scratch *scratch, const unsigned char *digest)
{
	char *hex = scratch_keep(scratch, memory_zeroed(2 * SHA256_DIGEST_LENGTH + 1, 1));

	for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++)
		snprintf(hex + 2 * i, 3, "%02x", digest[i]);
	return hex;
}

static const char *
hash_of(Scratch *scratch, const char *text)
{
	unsigned char digest[SHA256_DIGEST_LENGTH];

	return hex_of(scratch, SHA256((const unsigned char *) text, strlen(text), digest));
}

/* Each text is signed with the signature of the one before. */
static const char *
sign(Scratch *scratch, const char *secret, const char *const *texts)
{
	unsigned char digests[2][SHA256_DIGEST_LENGTH];
	const unsigned char *key = (const unsigned char *) FORMAT("AWS4%s", secret);
	int length = (int) strlen((const char *) key);

	for (int i = 0; texts[i]; i++, length = SHA256_DIGEST_LENGTH)
		key = memory_checked(HMAC(EVP_sha256(), key, length, (const unsigned char *) texts[i],
								  strlen(texts[i]), digests[i % 2], NULL));
	return hex_of(scratch, key);
}

/* The parameters are signed in the alphabet's order, and sent in that of AWS's own signers. */
static const char *
presign(Scratch *scratch, const AwsCredentials *credentials, const char *region, time_t now)
{
	const char *host = FORMAT("kafka.%s.amazonaws.com", region);
	const char *session = credentials->session
							  ? FORMAT("&X-Amz-Security-Token=%s", ESCAPED(credentials->session))
							  : "";
	const char *day, *scope, *query, *request, *statement;
	char stamp[sizeof("20260101T000000Z")];
	struct tm parts;

	strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
	day = FORMAT("%.8s", stamp);
	scope = FORMAT("%s/%s/" SERVICE "/aws4_request", day, region);
	query = FORMAT("Action=" SERVICE "%%3AConnect&X-Amz-Algorithm=" ALGORITHM
				   "&X-Amz-Credential=%s&X-Amz-Date=%s&X-Amz-Expires=%d",
				   ESCAPED(FORMAT("%s/%s", credentials->key, scope)), stamp, LIFE_SECONDS);
	request = FORMAT("GET\n/\n%s%s&X-Amz-SignedHeaders=host\nhost:%s\n\nhost\n%s", query, session,
					 host, hash_of(scratch, ""));
	statement = FORMAT(ALGORITHM "\n%s\n%s\n%s", stamp, scope, hash_of(scratch, request));
	return FORMAT("https://%s/?%s&X-Amz-SignedHeaders=host%s&X-Amz-Signature=%s&User-Agent=%s",
				  host, query, session,
				  sign(scratch, credentials->secret,
					   (const char *[]){day, region, SERVICE, "aws4_request", statement, NULL}),
				  EXTENSION_NAME "%2F" EXTENSION_VERSION);
}

static char *
base64_url(const char *text)
{
	char *encoded = memory_zeroed(strlen(text) / 3 * 4 + 5, 1);

	EVP_EncodeBlock((unsigned char *) encoded, (const unsigned char *) text, (int) strlen(text));
	encoded[strcspn(encoded, "=")] = '\0';
	for (char *at = encoded; (at = strpbrk(at, "+/"));)
		*at = *at == '+' ? '-' : '_';
	return encoded;
}

bool
aws_token_make(const Config *config, Token *token, Failure *failure)
{
	Scratch scratch = {0};
	AwsCredentials credentials = {0};
	const char *region = aws_region_find(config, &scratch, failure);
	bool good = region && aws_credentials_find(config, region, &scratch, &credentials, failure);
	time_t now = time(NULL);

	if (good)
	{
		*token = (Token){base64_url(presign(&scratch, &credentials, region, now)),
						 ((int64_t) now + LIFE_SECONDS) * 1000};
		if (credentials.expires_ms)
			token->expires_ms = MIN(token->expires_ms, credentials.expires_ms);
	}
	scratch_free(&scratch);
	return good;
}
