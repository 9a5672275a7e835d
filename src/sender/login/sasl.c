/*
 * Chooses the login by the options, and connects it to librdkafka. All clients share one cached
 * token, so opening another client costs no request to the issuer.
 */
#include <stdio.h>
#include <strings.h>
#include <krb5.h>

#include "common/version.h"
#include "sender/login/aws_iam.h"
#include "sender/login/oauth.h"
#include "sender/login/sasl.h"
#include "sender/memory.h"

#define FIRST_VERSION_WITH_SCRAM_FIX 0x02060100
#define MOST_EXTENSIONS 32

#define KERBEROS_CACHE "MEMORY:pglsn_kafka"
#define KEYTAB_HINT                                                                                 \
	"List the keytab with klist -k, as the server's operating system user, and check krb5.conf. A " \
	"relative path starts at the data directory."

static bool
option_begins(const Config *config, const char *name, const char *prefix)
{
	const char *value = config_option(config, name);

	return value && strncasecmp(value + strspn(value, " \t\n\v\f\r"), prefix, strlen(prefix)) == 0;
}

bool
sasl_is(const Config *config, const char *mechanism)
{
	const char *chosen = config_option(config, "sasl.mechanisms");

	return option_begins(config, "security.protocol", "sasl") &&
		   strncmp(chosen ? chosen : "GSSAPI", mechanism, strlen(mechanism)) == 0;
}

static TokenSource
source_of(const Config *config)
{
	if (!sasl_is(config, "OAUTHBEARER"))
		return NULL;
	if (option_begins(config, "sasl.oauthbearer.method", "aws_msk_iam"))
		return aws_iam_token;
	return option_begins(config, "sasl.oauthbearer.method", "oidc") ? oauth_fetch_for_brokers
																	: NULL;
}

static krb5_error_code
first_principal(krb5_context context, krb5_keytab keytab, krb5_principal *principal)
{
	krb5_kt_cursor cursor;
	krb5_keytab_entry entry;
	krb5_error_code code = krb5_kt_start_seq_get(context, keytab, &cursor);

	if (code)
		return code;
	if (!(code = krb5_kt_next_entry(context, keytab, &entry, &cursor)))
	{
		code = krb5_copy_principal(context, entry.principal, principal);
		krb5_free_keytab_entry_contents(context, &entry);
	}
	krb5_kt_end_seq_get(context, keytab, &cursor);
	return code;
}

/*
 * A keytab can have several principals. An empty cache in the name of one tells the library which.
 */
static krb5_error_code
make_cache(krb5_context context, krb5_keytab keytab, const char *name)
{
	krb5_principal principal = NULL;
	krb5_keytab_entry entry;
	krb5_ccache cache;
	krb5_error_code code = name ? krb5_parse_name(context, name, &principal)
								: first_principal(context, keytab, &principal);

	if (!code && !(code = krb5_kt_get_entry(context, keytab, principal, 0, 0, &entry)))
		krb5_free_keytab_entry_contents(context, &entry);
	if (!code && !(code = krb5_cc_resolve(context, KERBEROS_CACHE, &cache)))
	{
		code = krb5_cc_initialize(context, cache, principal);
		krb5_cc_close(context, cache);
	}
	krb5_free_principal(context, principal);
	return code;
}

/*
 * Kerberos with a keytab and no kinit: the library itself gets and renews tickets from a client
 * keytab. They stay in this process's memory, so no ticket cache of the server's user is touched.
 * This asks no KDC.
 */
static bool
prepare_kerberos(const Config *config, Failure *failure)
{
	const char *path = config_option(config, "sasl.kerberos.keytab");
	char *name = memory_format("FILE:%s", path ? path : "");
	krb5_context context = NULL;
	krb5_keytab keytab;
	krb5_error_code code;

	setenv("KRB5_CLIENT_KTNAME", name, true);
	setenv("KRB5CCNAME", KERBEROS_CACHE, true);
	if (!(code = krb5_init_context(&context)) && !(code = krb5_kt_resolve(context, name, &keytab)))
	{
		code = make_cache(context, keytab, config_option(config, "sasl.kerberos.principal"));
		krb5_kt_close(context, keytab);
	}
	if (code)
	{
		const char *message = krb5_get_error_message(context, code);

		FAILURE_SET(failure, KEYTAB_UNUSABLE, KEYTAB_HINT, name + strlen("FILE:"), message);
		krb5_free_error_message(context, message);
	}
	krb5_free_context(context);
	free(name);
	return !code;
}

bool
sasl_prepare(const Config *config, Failure *failure)
{
	return !sasl_is(config, "GSSAPI") || prepare_kerberos(config, failure);
}

Token
sasl_token(const Config *config, Failure *failure)
{
	static TokenCache cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

	return source_of(config) ? oauth_token(&cache, source_of(config), config, failure) : (Token){0};
}

/* Gives librdkafka the token, with sasl.oauthbearer.extensions: name=value, with commas between. */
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
		failure_set(failure, PROBLEM_TOKEN_FAILED, NULL, "librdkafka refuses the token: %s",
					problem);
	free(list);
}

/* librdkafka calls it on a thread of its own: at 80% of a token's life, or 10 s after a failure. */
static void
renew(rd_kafka_t *handle, const char *unused, void *config)
{
	Failure failure = {0};
	Token token = sasl_token(config, &failure);
	char text[sizeof(failure.message) + sizeof(failure.hint) + 2];

	if (token.text)
		hand_over(handle, config, token, &failure);
	free(token.text);
	if (!failure_is_set(&failure))
		return;

	/* The message that quotes this text adds its own full stop. */
	snprintf(text, sizeof(text), "%s. %s", failure.message, failure.hint);
	*strrchr(text, '.') = '\0';
	rd_kafka_oauthbearer_set_token_failure(handle, text);
}

void
sasl_configure(const Config *config, rd_kafka_conf_t *properties)
{
	/*
	 * Otherwise librdkafka would run kinit in a shell. A build without Kerberos refuses the
	 * property, which does no harm.
	 */
	rd_kafka_conf_set(properties, "sasl.kerberos.min.time.before.relogin", "0", NULL, 0);
	if (!source_of(config))
		return;
	rd_kafka_conf_set_opaque(properties, (void *) config);
	rd_kafka_conf_set_oauthbearer_token_refresh_cb(properties, renew);
}

const char *
sasl_hint(const Config *config)
{
	static _Thread_local char hint[160];

	if (source_of(config) == aws_iam_token)
		return "Check the AWS credentials and region, and that their policy allows "
			   "kafka-cluster:Connect.";
	if (source_of(config))
		return "Check the sasl.oauthbearer.* options, and the scope and audience that the brokers "
			   "expect.";
	if (sasl_is(config, "GSSAPI"))
		return "Check the keytab, sasl.kerberos.service.name, krb5.conf and the clock, and that "
			   "Cyrus SASL's GSSAPI module is installed.";
	if (!sasl_is(config, "SCRAM") || rd_kafka_version() >= FIRST_VERSION_WITH_SCRAM_FIX)
		return "Check the user name, the password, the other sasl.* options, and that the port is one for SASL.";
	snprintf(
		hint, sizeof(hint),
		"SCRAM on Kafka 4 needs librdkafka 2.6.1 or later, and this is %s. Otherwise check the "
		"sasl.* options.",
		rd_kafka_version_str());
	return hint;
}
