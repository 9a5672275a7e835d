/*
 * Bearer tokens: a cache that threads share, and OAuth's client credentials grant to fill it.
 * librdkafka has that grant only if it was built with libcurl, and the schema registry needs it
 * too.
 */
#ifndef PGLSN_SENDER_LOGIN_OAUTH_H
#define PGLSN_SENDER_LOGIN_OAUTH_H

#include <pthread.h>

#include "sender/config.h"

/* Times are milliseconds since 1970, as the issuer's are. */
typedef struct Token
{
	char *text;
	int64_t expires_ms;
} Token;

/* Blocks. A failure's message never has a secret, or an issuer's own words. */
typedef bool (*TokenSource)(const Config *config, Token *token, Failure *failure);

typedef struct TokenCache
{
	pthread_mutex_t lock;
	Token token;
	int64_t renew_ms;
} TokenCache;

/*
 * Returns a copy of the cached token, whose text the caller frees. Once half of its life is over,
 * it is first renewed from `source`. If that fails, `failure` is set, and the old token is still
 * returned until it expires. After that the text is NULL.
 */
extern Token oauth_token(TokenCache *cache, TokenSource source, const Config *config,
						 Failure *failure);

/* Has the next oauth_token() renew the token, because a server has refused it. */
extern void oauth_distrust(TokenCache *cache);

/*
 * Two TokenSources. The first reads the options sasl.oauthbearer.*, and the second bearer.auth.*.
 */
extern bool oauth_fetch_for_brokers(const Config *config, Token *token, Failure *failure);
extern bool oauth_fetch_for_registry(const Config *config, Token *token, Failure *failure);

#endif
