/*
 * Asks a token endpoint as Kafka's Java client does. An issuer's answer can quote the secret, so
 * only its status and its error's code ever reach a message.
 */
#include <ctype.h>
#include <stdio.h>

#include <jansson.h>
#include <openssl/evp.h>

#include "sender/http.h"
#include "sender/login/oauth.h"
#include "sender/memory.h"

#define USUAL_LIFE_SECONDS 300
#define MOST_SECONDS 1e11

/* The names of an issuer's options, and its state. */
typedef struct Issuer
{
	const char *url;
	const char *id;
	const char *secret;
	const char *scope;
	const char *urlencode; /* NULL if there is no such option */
	const char *hint;
	HttpPause pause;
} Issuer;

static double
seconds_of(const json_t *value)
{
	double seconds =
		json_is_string(value) ? strtod(json_string_value(value), NULL) : json_number_value(value);

	return seconds > 0 && seconds < MOST_SECONDS ? seconds : 0;
}

/*
 * The expiry inside a JWT, which a broker goes by whatever expires_in says. 0 for any other token.
 */
static double
claimed_expiry(const char *token)
{
	const char *start = strchr(token, '.') ? strchr(token, '.') + 1 : "";
	size_t length = strcspn(start, ".="), padded = (length + 3) / 4 * 4;
	unsigned char *text = memory_zeroed(2 * padded + 1, 1), *decoded = text + padded;
	json_t *claims;
	double expiry;

	for (size_t i = 0; i < padded; i++)
		text[i] = i >= length ? '=' : start[i] == '-' ? '+' : start[i] == '_' ? '/' : start[i];
	EVP_DecodeBlock(decoded, text, (int) padded);
	claims = json_loads((char *) decoded, 0, NULL);
	expiry = seconds_of(json_object_get(claims, "exp"));
	json_decref(claims);
	free(text);
	return expiry;
}

static bool
read_answer(const Issuer *issuer, const HttpResponse *response, Token *token, Failure *failure)
{
	json_t *answer = json_loads(response->body, 0, NULL);
	const char *text = json_string_value(json_object_get(answer, "access_token"));
	const char *code = json_string_value(json_object_get(answer, "error"));
	double life = seconds_of(json_object_get(answer, "expires_in"));

	if (!code || code[strspn(code, "abcdefghijklmnopqrstuvwxyz_")])
		code = "no access_token";
	if (response->status == 200 && text && text[0])
	{
		double expiry = claimed_expiry(text);

		*token = (Token){memory_string(bytes_of(text)),
						 expiry > 0 ? (int64_t) expiry * 1000
									: clock_wall_ms() +
										  (int64_t) (life > 0 ? life : USUAL_LIFE_SECONDS) * 1000};
	}
	else if (response->status)
		failure_set(failure, PROBLEM_TOKEN_FAILED, issuer->hint,
					"the token endpoint answers with status %ld (%.40s)", response->status, code);
	else
		failure_set(failure, PROBLEM_TOKEN_FAILED, issuer->hint,
					"the token endpoint cannot be reached: %s", response->problem);
	json_decref(answer);
	return token->text != NULL;
}

/*
 * RFC 6749 wants the client's id and secret encoded as in a form, but many issuers do not decode
 * them. This writes what Java's URLEncoder does, so that an issuer sees what Kafka's client sent.
 */
static char *
encode_as_in_form(const char *text)
{
	char *encoded = memory_zeroed(3 * strlen(text) + 1, 1), *to = encoded;

	for (; *text; text++)
		if (isalnum((unsigned char) *text) || strchr("*-._ ", *text))
			*to++ = *text == ' ' ? '+' : *text;
		else
			to += sprintf(to, "%%%02X", (unsigned char) *text);
	return encoded;
}

static bool
fetch(const Config *config, Issuer *issuer, Token *token, Failure *failure)
{
	const char *scope = config_option(config, issuer->scope);
	HttpRequest request = {.url = config_option(config, issuer->url),
						   .headers = {{"Accept", "application/json"}},
						   .user = config_option(config, issuer->id),
						   .password = config_option(config, issuer->secret),
						   .timeout_ms = http_timeout_ms(config),
						   .pause = &issuer->pause};
	HttpResponse response;
	Scratch scratch = {0};
	const char *escaped;
	bool good;

	if (!request.url || !request.user || !request.password)
		return FAILURE_SET(failure, OAUTH_INCOMPLETE, issuer->hint, issuer->url, issuer->id,
						   issuer->secret);
	if (!tls_files_open(config, TLS_FOR_ISSUER, &request.tls, failure))
		return false;
	if (issuer->urlencode && config_option_is(config, issuer->urlencode, "true"))
	{
		request.user = scratch_keep(&scratch, encode_as_in_form(request.user));
		request.password = scratch_keep(&scratch, encode_as_in_form(request.password));
	}
	escaped = scratch_keep(&scratch, http_escape(scope ? scope : ""));
	request.body = SCRATCH_FORMAT(&scratch, "grant_type=client_credentials%s%s",
								  escaped[0] ? "&scope=" : "", escaped);
	response = http_fetch(&request);
	good = read_answer(issuer, &response, token, failure);
	free(response.body);
	scratch_free(&scratch);
	return good;
}

bool
oauth_fetch_for_brokers(const Config *config, Token *token, Failure *failure)
{
	static Issuer issuer = {
		.url = "sasl.oauthbearer.token.endpoint.url",
		.id = "sasl.oauthbearer.client.id",
		.secret = "sasl.oauthbearer.client.secret",
		.scope = "sasl.oauthbearer.scope",
		.urlencode = "sasl.oauthbearer.header.urlencode",
		.hint =
			"Check the sasl.oauthbearer.* options, and https.ca.location. If the id or the secret "
			"has a character such as + or %, try the other value of sasl.oauthbearer.header.urlencode."};

	return fetch(config, &issuer, token, failure);
}

bool
oauth_fetch_for_registry(const Config *config, Token *token, Failure *failure)
{
	static Issuer issuer = {.url = "bearer.auth.issuer.endpoint.url",
							.id = "bearer.auth.client.id",
							.secret = "bearer.auth.client.secret",
							.scope = "bearer.auth.scope",
							.hint = "Check the bearer.auth.* options, and https.ca.location."};

	return fetch(config, &issuer, token, failure);
}

Token
oauth_token(TokenCache *cache, TokenSource source, const Config *config, Failure *failure)
{
	Token token = {0};

	pthread_mutex_lock(&cache->lock);
	if (clock_wall_ms() >= cache->renew_ms && source(config, &token, failure))
	{
		free(cache->token.text);
		cache->token = token;
		cache->renew_ms = clock_wall_ms() / 2 + token.expires_ms / 2;
	}
	token = cache->token;
	token.text = token.expires_ms > clock_wall_ms() ? memory_string(bytes_of(token.text)) : NULL;
	pthread_mutex_unlock(&cache->lock);
	if (!token.text)
		failure_set(failure, PROBLEM_TOKEN_FAILED, "Check this machine's clock.",
					"the new token or its credentials have expired already");
	return token;
}

void
oauth_distrust(TokenCache *cache)
{
	pthread_mutex_lock(&cache->lock);
	cache->renew_ms = 0;
	pthread_mutex_unlock(&cache->lock);
}
