#include "sender/login/token.h"
#include "sender/memory.h"

int64_t
token_now_ms(void)
{
	struct timespec wall;

	clock_gettime(CLOCK_REALTIME, &wall);
	return (int64_t) wall.tv_sec * 1000 + wall.tv_nsec / 1000000;
}

Token
token_get(TokenCache *cache, TokenSource source, const Config *config, Failure *failure)
{
	Token token = {0};

	pthread_mutex_lock(&cache->lock);
	if (token_now_ms() >= cache->renew_ms && source(config, &token, failure))
	{
		free(cache->token.text);
		cache->token = token;
		cache->renew_ms = token_now_ms() / 2 + token.expires_ms / 2;
	}
	token = cache->token;
	token.text = token.expires_ms > token_now_ms() ? memory_string(bytes_of(token.text)) : NULL;
	pthread_mutex_unlock(&cache->lock);
	if (!token.text)
		failure_set(failure, FAILURE_KAFKA, "Check this machine's clock.",
					"the new token or its credentials have expired already");
	return token;
}

void
token_distrust(TokenCache *cache)
{
	pthread_mutex_lock(&cache->lock);
	cache->renew_ms = 0;
	pthread_mutex_unlock(&cache->lock);
}
