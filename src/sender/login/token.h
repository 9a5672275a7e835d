/*
 * A bearer token, and the sharing of one among threads.
 */
#ifndef PGLSN_SENDER_LOGIN_TOKEN_H
#define PGLSN_SENDER_LOGIN_TOKEN_H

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

#define TOKEN_CACHE_INIT                                                                           \
	{                                                                                              \
		.lock = PTHREAD_MUTEX_INITIALIZER                                                          \
	}

/*
 * Gives a copy, whose text the caller frees, and renews the token once half its life is over. After
 * a failure that is the last one while it lasts, and then has no text.
 */
extern Token token_get(TokenCache *cache, TokenSource source, const Config *config,
					   Failure *failure);

/* After it was refused. */
extern void token_distrust(TokenCache *cache);

extern int64_t token_now_ms(void);

#endif
