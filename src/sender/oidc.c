#include <jansson.h>
#include <openssl/evp.h>

#include "sender/http.h"
#include "sender/memory.h"
#include "sender/oidc.h"

#define USUAL_LIFE_SECONDS 300
#define MOST_SECONDS 1e11

/* The names of the options. */
typedef struct Issuer
{
	const char *url;
	const char *id;
	const char *secret;
	const char *scope;
	const char *hint;
} Issuer;

static double
seconds_of(const json_t *value)
{
	double seconds =
		json_is_string(value) ? strtod(json_string_value(value), NULL) : json_number_value(value);

	return seconds > 0 && seconds < MOST_SECONDS ? seconds : 0;
}

/* What a JWT says of itself, which is what a broker goes by. 0 for any other token. */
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
									: token_now_ms() +
										  (int64_t) (life > 0 ? life : USUAL_LIFE_SECONDS) * 1000};
	}
	else if (response->status)
		failure_set(failure, FAILURE_KAFKA, issuer->hint,
					"the token endpoint answers with status %ld (%.40s)", response->status, code);
	else
		failure_set(failure, FAILURE_KAFKA, issuer->hint,
					"the token endpoint cannot be reached: %s", response->problem);
	json_decref(answer);
	return token->text != NULL;
}

static bool
fetch(const Config *config, const Issuer *issuer, Token *token, Failure *failure)
{
	const char *scope = config_option(config, issuer->scope);
	HttpRequest request = {.url = config_option(config, issuer->url),
						   .headers = {{"Accept", "application/json"}},
						   .user = config_option(config, issuer->id),
						   .password = config_option(config, issuer->secret),
						   .timeout_ms = http_timeout_ms(config)};
	HttpResponse response;
	char *escaped, *body;
	bool good;

	if (!request.url || !request.user || !request.password)
		return failure_set(failure, FAILURE_OPTIONS, issuer->hint, "OAuth needs %s, %s and %s",
						   issuer->url, issuer->id, issuer->secret);
	if (!stores_open(config, STORES_OF_ISSUER, &request.tls, failure))
		return false;
	escaped = http_escape(scope ? scope : "");
	request.body = body =
		memory_format("grant_type=client_credentials%s%s", escaped[0] ? "&scope=" : "", escaped);
	response = http_fetch(&request);
	good = read_answer(issuer, &response, token, failure);
	free(response.body);
	free(body);
	free(escaped);
	return good;
}

bool
oidc_token_for_brokers(const Config *config, Token *token, Failure *failure)
{
	static const Issuer issuer = {"sasl.oauthbearer.token.endpoint.url",
								  "sasl.oauthbearer.client.id", "sasl.oauthbearer.client.secret",
								  "sasl.oauthbearer.scope",
								  "Check the sasl.oauthbearer.* options, and https.ca.location."};

	return fetch(config, &issuer, token, failure);
}

bool
oidc_token_for_registry(const Config *config, Token *token, Failure *failure)
{
	static const Issuer issuer = {"bearer.auth.issuer.endpoint.url", "bearer.auth.client.id",
								  "bearer.auth.client.secret", "bearer.auth.scope",
								  "Check the bearer.auth.* options, and https.ca.location."};

	return fetch(config, &issuer, token, failure);
}
