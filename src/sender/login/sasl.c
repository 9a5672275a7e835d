#include <stdio.h>
#include <strings.h>

#include "common/version.h"
#include "sender/login/aws_token.h"
#include "sender/login/kerberos.h"
#include "sender/login/sasl.h"
#include "sender/memory.h"
#include "sender/login/oauth.h"

#define FIRST_VERSION_WITH_SCRAM_FIX 0x02060100
#define MOST_EXTENSIONS 32

static bool
option_begins(const Config *config, const char *name, const char *prefix)
{
	const char *value = config_option(config, name);

	return value && strncasecmp(value + strspn(value, " \t\n\v\f\r"), prefix, strlen(prefix)) == 0;
}

bool
login_is(const Config *config, const char *mechanism)
{
	const char *chosen = config_option(config, "sasl.mechanisms");

	return option_begins(config, "security.protocol", "sasl") &&
		   strncmp(chosen ? chosen : "GSSAPI", mechanism, strlen(mechanism)) == 0;
}

static TokenSource
source_of(const Config *config)
{
	if (!login_is(config, "OAUTHBEARER"))
		return NULL;
	if (option_begins(config, "sasl.oauthbearer.method", "aws_msk_iam"))
		return aws_token_make;
	return option_begins(config, "sasl.oauthbearer.method", "oidc") ? oidc_token_for_brokers : NULL;
}

bool
login_prepare(const Config *config, Failure *failure)
{
	return !login_is(config, "GSSAPI") || kerberos_prepare(config, failure);
}

Token
login_token(const Config *config, Failure *failure)
{
	static TokenCache cache = TOKEN_CACHE_INIT;

	return source_of(config) ? token_get(&cache, source_of(config), config, failure) : (Token){0};
}

/* The option is name=value, with commas between. */
static void
hand_over(rd_kafka_t *handle, const Config *config, Token token, Failure *failure)
{
	char *list = memory_string(bytes_of(config_option(config, "sasl.oauthbearer.extensions")));
	const char *extensions[2 * MOST_EXTENSIONS];
	char problem[256], *rest;
	size_t count = 0;

	for (char *pair = strtok_r(list, ",", &rest); pair && count < COUNT_OF(extensions);
		 pair = strtok_r(NULL, ",", &rest))
	{
		pair += strspn(pair, " ");
		extensions[count++] = strsep(&pair, "=");
		extensions[count++] = pair ? pair : "";
	}
	if (rd_kafka_oauthbearer_set_token(handle, token.text, token.expires_ms, EXTENSION_NAME,
									   extensions, count, problem, sizeof(problem)))
		failure_set(failure, FAILURE_KAFKA, NULL, "librdkafka refuses the token: %s", problem);
	free(list);
}

/* librdkafka calls it on a thread of its own: at 80% of a token's life, or 10 s after a failure. */
static void
renew(rd_kafka_t *handle, const char *unused, void *config)
{
	Failure failure = {0};
	Token token = login_token(config, &failure);
	char text[sizeof(failure.message) + sizeof(failure.hint) + 2];

	if (token.text)
		hand_over(handle, config, token, &failure);
	free(token.text);
	if (!failure_is_set(&failure))
		return;

	/* Whoever shows it adds a full stop. */
	snprintf(text, sizeof(text), "%s. %s", failure.message, failure.hint);
	*strrchr(text, '.') = '\0';
	rd_kafka_oauthbearer_set_token_failure(handle, text);
}

void
login_configure(const Config *config, rd_kafka_conf_t *properties)
{
	/* Or it would run kinit in a shell. One that lacks the property has no Kerberos. */
	rd_kafka_conf_set(properties, "sasl.kerberos.min.time.before.relogin", "0", NULL, 0);
	if (!source_of(config))
		return;
	rd_kafka_conf_set_opaque(properties, (void *) config);
	rd_kafka_conf_set_oauthbearer_token_refresh_cb(properties, renew);
}

const char *
login_hint(const Config *config)
{
	static _Thread_local char hint[160];

	if (source_of(config) == aws_token_make)
		return "Check the AWS credentials and region, and that their policy allows "
			   "kafka-cluster:Connect.";
	if (source_of(config))
		return "Check the sasl.oauthbearer.* options, and the scope and audience that the brokers "
			   "expect.";
	if (login_is(config, "GSSAPI"))
		return "Check the keytab, sasl.kerberos.service.name, krb5.conf and the clock, and that "
			   "Cyrus SASL's GSSAPI module is installed.";
	if (!login_is(config, "SCRAM") || rd_kafka_version() >= FIRST_VERSION_WITH_SCRAM_FIX)
		return "Check the user name, the password, the other sasl.* options, and that the port is one for SASL.";
	snprintf(
		hint, sizeof(hint),
		"SCRAM on Kafka 4 needs librdkafka 2.6.1 or later, and this is %s. Otherwise check the "
		"sasl.* options.",
		rd_kafka_version_str());
	return hint;
}
