#include <stdatomic.h>

#include "sender/http.h"
#include "sender/login/sasl.h"
#include "sender/login/oauth.h"
#include "sender/registry/registry_call.h"
#include "sender/scratch.h"

#define CONTENT_TYPE "application/vnd.schemaregistry.v1+json"
#define MOST_URLS 16

static TokenCache tokens = TOKEN_CACHE_INIT;

bool
registry_call_may_pass(long status)
{
	return status == 0 || status == 408 || status == 429 || status == 500 ||
		   (status >= 502 && status <= 504);
}

static bool
set_bearer(const Config *config, Scratch *scratch, HttpRequest *request, Failure *failure)
{
	const char *source = "bearer.auth.credentials.source";
	const char *token = config_option(config, "bearer.auth.token");
	Failure renewal = {0};

	if (config_option_is(config, source, "SASL_OAUTHBEARER_INHERIT"))
		token = scratch_keep(scratch, login_token(config, &renewal).text);
	else if (config_option_is(config, source, "OAUTHBEARER"))
		token = scratch_keep(scratch,
							 token_get(&tokens, oidc_token_for_registry, config, &renewal).text);
	if (token)
		request->headers[0][1] = SCRATCH_FORMAT(scratch, "Bearer %s", token);
	return token || !failure_is_set(&renewal) ||
		   failure_set(failure, renewal.kind, renewal.hint, "the schema registry's login fails: %s",
					   renewal.message);
}

static void
set_basic(const Config *config, Scratch *scratch, HttpRequest *request)
{
	const char *login = config_option(config, "basic.auth.user.info");
	int length = login ? (int) strcspn(login, ":") : 0;

	if (config_option_is(config, "basic.auth.credentials.source", "SASL_INHERIT"))
	{
		request->user = config_option(config, "sasl.username");
		request->password = config_option(config, "sasl.password");
	}
	else if (login && login[0])
	{
		request->user = SCRATCH_FORMAT(scratch, "%.*s", length, login);
		request->password = login + length + (login[length] == ':');
	}
}

/* It begins with the URL that last answered. */
static RegistryAnswer
try_urls(const Config *config, Scratch *scratch, HttpRequest *request, const char *path,
		 Failure *failure)
{
	static atomic_size_t preferred;
	static HttpPause pauses[MOST_URLS];
	char *list = SCRATCH_FORMAT(scratch, "%s", config->registry), *rest, *urls[MOST_URLS];
	size_t count = 0, first = atomic_load(&preferred);
	HttpResponse response = {.problem = "there is no URL"};

	while (count < MOST_URLS && (urls[count] = strtok_r(count ? NULL : list, ", \t\r\n", &rest)))
		count++;
	if (config_is_probe(config) && count > 1)
		request->timeout_ms /= (long) count;
	for (size_t i = 0; i < count && registry_call_may_pass(response.status); i++)
	{
		const char *url = urls[(first + i) % count];

		request->url = SCRATCH_FORMAT(scratch, "%.*s%s",
									  (int) strlen(url) - (url[strlen(url) - 1] == '/'), url, path);
		request->pause = &pauses[(first + i) % count];
		response = http_fetch(request);
		scratch_keep(scratch, response.body);
		atomic_store(&preferred, (first + i) % count);
	}
	if (response.status == 401)
		token_distrust(&tokens);
	if (!response.status)
		failure_set(
			failure, FAILURE_KAFKA,
			"Check that it is up, pglsn_kafka.schema_registry, and schema.registry.ssl.* in "
			"the options file.",
			"the schema registry cannot be reached: %s", response.problem);
	return (RegistryAnswer){response.status,
							response.status ? json_loads(response.body, 0, NULL) : NULL};
}

RegistryAnswer
registry_call(const Config *config, const char *path, const char *body, Failure *failure)
{
	HttpRequest request = {
		.body = body,
		.headers = {{"Authorization", NULL},
					{"Accept", CONTENT_TYPE ", application/json"},
					{"Content-Type", body ? CONTENT_TYPE : NULL},
					{"Confluent-Accept-Unknown-Properties", "true"},
					{"target-sr-cluster", config_option(config, "bearer.auth.logical.cluster")},
					{"Confluent-Identity-Pool-Id",
					 config_option(config, "bearer.auth.identity.pool.id")}},
		.takes_any_name = config_option_is(
			config, "schema.registry.ssl.endpoint.identification.algorithm", "none"),
		.timeout_ms = http_timeout_ms(config)};
	RegistryAnswer answer = {0};
	Scratch scratch = {0};

	if (!config->registry[strspn(config->registry, ", \t\r\n")])
		failure_set(failure, FAILURE_OPTIONS, "Set it to the registry's URL, and reload.",
					"pglsn_kafka.schema_registry is not set");
	else if (stores_open(config, STORES_OF_REGISTRY, &request.tls, failure) &&
			 set_bearer(config, &scratch, &request, failure))
	{
		if (!request.headers[0][1])
			set_basic(config, &scratch, &request);
		answer = try_urls(config, &scratch, &request, path, failure);
	}
	scratch_free(&scratch);
	return answer;
}
