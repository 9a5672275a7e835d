/*
 * A JAAS line names a Java class and gives it options. No Java runs here, so the classes of the
 * common logins are known by name, and each of their options becomes the property that does the
 * same.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "settings/kafka/jaas.h"
#include "settings/kafka/option_mistakes.h"
#include "settings/syntax.h"

#define JAAS_HINT                                                                                  \
	"Write it as Module required name=\"value\"; or set the sasl.* properties themselves."

#define URLENCODE "sasl.oauthbearer.header.urlencode"

static const char *const modules[] = {"IAMLoginModule", "Krb5LoginModule", "OAuthBearerLoginModule",
									  "PlainLoginModule", "ScramLoginModule"};

/* The options of those modules. One whose property is NULL is accepted, and has no effect. */
static const struct
{
	const char *name;
	const char *property;
} options[] = {
	{"awsAddDefaultProviders", NULL},
	{"awsDebugCreds", NULL},
	{"awsMaxBackOffTimeMs", NULL},
	{"awsMaxRetries", NULL},
	{"awsProfileName", "sasl.aws.profile"},
	{"awsRoleAccessKeyId", "sasl.aws.access.key.id"},
	{"awsRoleArn", "sasl.aws.role.arn"},
	{"awsRoleExternalId", "sasl.aws.role.external.id"},
	{"awsRoleSecretAccessKey", "sasl.aws.secret.access.key"},
	{"awsRoleSessionName", "sasl.aws.role.session.name"},
	{"awsRoleSessionToken", "sasl.aws.session.token"},
	{"awsStsRegion", "sasl.aws.sts.region"},
	{"client", NULL},
	{"clientId", "sasl.oauthbearer.client.id"},
	{"clientSecret", "sasl.oauthbearer.client.secret"},
	{"debug", NULL},
	{"doNotPrompt", NULL},
	{"isInitiator", NULL},
	{"keyTab", "sasl.kerberos.keytab"},
	{"oauth.client.id", "sasl.oauthbearer.client.id"},
	{"oauth.client.secret", "sasl.oauthbearer.client.secret"},
	{"oauth.scope", "sasl.oauthbearer.scope"},
	{"oauth.ssl.truststore.location", "https.truststore.location"},
	{"oauth.ssl.truststore.password", "https.truststore.password"},
	{"oauth.ssl.truststore.type", NULL},
	{"oauth.token.endpoint.uri", "sasl.oauthbearer.token.endpoint.url"},
	{"password", "sasl.password"},
	{"principal", "sasl.kerberos.principal"},
	{"refreshKrb5Config", NULL},
	{"renewTGT", NULL},
	{"renewTicket", NULL},
	{"scope", "sasl.oauthbearer.scope"},
	{"serviceName", "sasl.kerberos.service.name"},
	{"ssl.truststore.location", "https.truststore.location"},
	{"ssl.truststore.password", "https.truststore.password"},
	{"ssl.truststore.type", NULL},
	{"storeKey", NULL},
	{"useKeyTab", NULL},
	{"useTicketCache", NULL},
	{"username", "sasl.username"},
};

static bool
is_class(const char *class, const char *name)
{
	return strrchr(class, '.') && pg_strcasecmp(strrchr(class, '.') + 1, name) == 0;
}

const char *
jaas_method_of_handler(const char *class)
{
	if (is_class(class, "IAMClientCallbackHandler") ||
		is_class(class, "IAMOAuthBearerLoginCallbackHandler"))
		return JAAS_METHOD_AWS;
	return is_class(class, "OAuthBearerLoginCallbackHandler") ||
				   is_class(class, "JaasClientOauthLoginCallbackHandler")
			   ? "oidc"
			   : NULL;
}

/* A word or a quoted string, or NULL. */
static char *
read_token(const char **at)
{
	const char *next = syntax_skip_space(*at);
	char quote = *next;
	StringInfoData text;

	if (quote != '"' && quote != '\'')
	{
		size_t length = strcspn(next, "=; \t\n\v\f\r");

		*at = syntax_skip_space(next + length);
		return length > 0 ? pnstrdup(next, length) : NULL;
	}
	initStringInfo(&text);
	for (next++; *next != quote; next++)
	{
		if (*next == '\\')
			next++;
		if (*next == '\0')
			return NULL;
		appendStringInfoChar(&text, *next);
	}
	*at = syntax_skip_space(next + 1);
	return text.data;
}

/* An unknown option's name could be a piece of a password, so the problem gives only its number. */
static Problem *
translate_option(const Property *property, int number, const char *name, const char *value,
				 List **translated)
{
	for (size_t i = 0; i < lengthof(options); i++)
		if (pg_strcasecmp(options[i].name, name) == 0)
		{
			if (options[i].property)
				properties_add(translated, property, options[i].property, value);
			return NULL;
		}
	return properties_problem(property,
							  psprintf("has an option, number %d, that is not supported", number),
							  "Check the option's spelling against docs/logins.md, or remove it.");
}

static Problem *
translate_options(const Property *property, const char *at, const List *all, List **translated)
{
	const char *extensions = NULL;
	Problem *problem = NULL;

	for (int number = 1; *at && *at != ';'; number++)
	{
		const char *name = read_token(&at);
		const char *value;

		if (name && *at == '=' && properties_is_curly_quote(syntax_skip_space(at + 1)))
			return properties_problem(property,
									  "has curly quotes, which would be part of the login",
									  "Type straight ones in their place.");
		if (!name || *at++ != '=' || !(value = read_token(&at)))
			return properties_problem(property, "is malformed", JAAS_HINT);

		/* Strimzi's client always encodes the id and the secret, and Kafka's only when told to. */
		if (pg_strcasecmp(name, "oauth.client.secret") == 0 && !properties_get(all, URLENCODE))
			properties_add(translated, property, URLENCODE, "true");
		if (strncmp(name, "extension_", 10) == 0)
			extensions = extensions ? psprintf("%s,%s=%s", extensions, name + 10, value)
									: psprintf("%s=%s", name + 10, value);
		else
			problem = setting_problem_join(
				problem, translate_option(property, number, name, value, translated));
	}
	if (extensions)
		properties_add(translated, property, "sasl.oauthbearer.extensions", extensions);
	return problem;
}

/* The value is: <login module> <flag> name="value" ... ; */
Problem *
jaas_translate(const Property *property, const List *all, List **translated)
{
	const char *at = property->value;
	const char *module = read_token(&at);
	Problem *problem;

	if (strchr("\"'", property->value[0]) && (problem = option_mistakes_in_value(property, false)))
		return problem;
	if (!module || !read_token(&at))
		return properties_problem(property, "is malformed", JAAS_HINT);
	for (size_t i = 0; i < lengthof(modules); i++)
		if (is_class(module, modules[i]))
			return translate_options(property, at, all, translated);
	return properties_problem(property, "names a login module that only Java can load",
							  "Use one of the logins in docs/logins.md.");
}
