/*
 * OAuth's client credentials grant, which librdkafka has only if it was built with libcurl.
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
 * Gives a copy, whose text the caller frees, and renews the token once half its life is over. After
 * a failure that is the last one while it lasts, and then has no text.
 */
extern Token oauth_token(TokenCache *cache, TokenSource source, const Config *config,
						 Failure *failure);

/* After it was refused. */
extern void oauth_distrust(TokenCache *cache);

/* Each is a TokenSource: by the options sasl.oauthbearer.*, and by bearer.auth.*. */
extern bool oauth_fetch_for_brokers(const Config *config, Token *token, Failure *failure);
extern bool oauth_fetch_for_registry(const Config *config, Token *token, Failure *failure);

#endif
