#include "postgres.h"

#include "lib/stringinfo.h"

#include "settings/java_client.h"
#include "settings/syntax.h"

#define JAAS_HINT "Set sasl.username and sasl.password instead."
#define TRUSTSTORE_HINT                                                                            \
	"Export the certificates with \"keytool -list -rfc -keystore truststore.jks > ca.pem\" and "   \
	"set ssl.ca.location=ca.pem instead."
#define KEYSTORE_HINT                                                                              \
	"Convert it with \"keytool -importkeystore -srckeystore keystore.jks -destkeystore "           \
	"keystore.p12 -deststoretype PKCS12\", and set ssl.keystore.type=PKCS12 and "                  \
	"ssl.keystore.location=keystore.p12."

typedef struct Renaming
{
	const char *from;
	const char *to;
} Renaming;

static const Renaming renamed[] = {
	{"max.request.size", "message.max.bytes"},
	{"receive.buffer.bytes", "socket.receive.buffer.bytes"},
	{"sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"},
	{"sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"},
	{"send.buffer.bytes", "socket.send.buffer.bytes"},
	{"ssl.keystore.certificate.chain", "ssl.certificate.pem"},
	{"ssl.keystore.key", "ssl.key.pem"},
	{"ssl.truststore.certificates", "ssl.ca.pem"},
};

static const Renaming jaas_options[] = {
	{"clientId", "sasl.oauthbearer.client.id"},
	{"clientSecret", "sasl.oauthbearer.client.secret"},
	{"password", "sasl.password"},
	{"scope", "sasl.oauthbearer.scope"},
	{"username", "sasl.username"},
};

/* For the JVM, consumers or a schema registry. A name that ends in a dot is a prefix. */
static const char *const ignored[] = {
	"auto.commit.interval.ms",
	"auto.offset.reset",
	"basic.auth.",
	"buffer.memory",
	"client.dns.lookup",
	"default.api.timeout.ms",
	"enable.auto.commit",
	"enable.metrics.push",
	"fetch.",
	"group.",
	"heartbeat.interval.ms",
	"isolation.level",
	"key.deserializer",
	"key.serializer",
	"max.block.ms",
	"max.poll.",
	"metadata.max.idle.ms",
	"metric.reporters",
	"metrics.",
	"schema.registry.",
	"session.timeout.ms",
	"socket.connection.setup.timeout.max.ms",
	"ssl.enabled.protocols",
	"ssl.keymanager.algorithm",
	"ssl.keystore.type",
	"ssl.protocol",
	"ssl.trustmanager.algorithm",
	"ssl.truststore.password",
	"ssl.truststore.type",
	"value.deserializer",
	"value.serializer",
};

static bool
is_ignored(const char *name)
{
	for (size_t i = 0; i < lengthof(ignored); i++)
	{
		size_t length = strlen(ignored[i]);

		if (strncmp(name, ignored[i], length) == 0 &&
			(name[length] == '\0' || ignored[i][length - 1] == '.'))
			return true;
	}
	return false;
}

static const char *
find_renaming(const Renaming *renamings, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++)
	{
		if (strcmp(renamings[i].from, name) == 0)
			return renamings[i].to;
	}
	return NULL;
}

static bool
ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) &&
		   pg_strcasecmp(text + strlen(text) - strlen(end), end) == 0;
}

static void
emit(List **translated, const Property *origin, const char *name, const char *value)
{
	Property *property = palloc(sizeof(Property));

	*property = *origin;
	property->name = pstrdup(name);
	property->value = pstrdup(value);
	*translated = lappend(*translated, property);
}

/* Continuation lines leave PEM text on one line, which Java reads and OpenSSL does not. */
static const char *
break_pem_lines(const char *pem)
{
	const char *marker;
	int column = 0;
	StringInfoData text;

	if (strchr(pem, '\n'))
		return pem;
	initStringInfo(&text);
	while (*pem)
	{
		if (strncmp(pem, "-----", 5) == 0 && (marker = strstr(pem + 5, "-----")))
		{
			appendStringInfo(&text, "%s%.*s\n", column ? "\n" : "", (int) (marker + 5 - pem), pem);
			pem = marker + 5;
			column = 0;
			continue;
		}
		if (!syntax_is_space(*pem))
		{
			appendStringInfoChar(&text, *pem);
			if ((column = (column + 1) % 64) == 0)
				appendStringInfoChar(&text, '\n');
		}
		pem++;
	}
	return text.data;
}

/* A word or a quoted string, or NULL. */
static char *
read_jaas_token(const char **at)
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

/* The value is: <login module> <flag> name="value" ... ; */
static Problem *
translate_jaas(const Property *property, List **translated)
{
	const char *at = property->value;
	const char *module = read_jaas_token(&at);
	const char *extensions = NULL;

	if (!module || !read_jaas_token(&at))
		return properties_problem(property, "is malformed", JAAS_HINT);
	if (!ends_with(module, ".PlainLoginModule") && !ends_with(module, ".ScramLoginModule") &&
		!ends_with(module, ".OAuthBearerLoginModule"))
		return properties_problem(property, "names a login module that only Java can load",
								  "Use SASL PLAIN, SCRAM or OAUTHBEARER, or a client certificate.");
	while (*at && *at != ';')
	{
		const char *name = read_jaas_token(&at);
		const char *value;
		const char *own_name;

		if (!name || *at++ != '=' || !(value = read_jaas_token(&at)))
			return properties_problem(property, "is malformed", JAAS_HINT);
		if ((own_name = find_renaming(jaas_options, lengthof(jaas_options), name)))
			emit(translated, property, own_name, value);
		else if (strncmp(name, "extension_", 10) == 0)
			extensions = extensions ? psprintf("%s,%s=%s", extensions, name + 10, value)
									: psprintf("%s=%s", name + 10, value);
		else
			return properties_problem(property, "has an option that librdkafka lacks", JAAS_HINT);
	}
	if (extensions)
		emit(translated, property, "sasl.oauthbearer.extensions", extensions);
	return NULL;
}

static Problem *
translate_truststore(const Property *property, const char *type, List **translated)
{
	if (type ? pg_strcasecmp(type, "PEM") != 0
			 : !ends_with(property->value, ".pem") && !ends_with(property->value, ".crt"))
		return properties_problem(
			property, "names a Java trust store, which librdkafka cannot read", TRUSTSTORE_HINT);
	emit(translated, property, "ssl.ca.location", property->value);
	return NULL;
}

/* librdkafka has a property of the same name, for PKCS #12 alone. */
static Problem *
translate_keystore(const Property *property, const char *type, List **translated)
{
	if (type ? pg_strcasecmp(type, "PEM") == 0 : ends_with(property->value, ".pem"))
	{
		emit(translated, property, "ssl.certificate.location", property->value);
		emit(translated, property, "ssl.key.location", property->value);
	}
	else if (type ? pg_strcasecmp(type, "PKCS12") == 0 : !ends_with(property->value, ".jks"))
		emit(translated, property, property->name, property->value);
	else
		return properties_problem(property, "names a JKS key store, which librdkafka cannot read",
								  KEYSTORE_HINT);
	return NULL;
}

static Problem *
translate(const Property *property, const List *all, List **translated)
{
	const char *own_name = find_renaming(renamed, lengthof(renamed), property->name);
	const char *name = own_name ? own_name : property->name;
	const char *value = property->value;

	if (strcmp(name, "sasl.jaas.config") == 0)
		return translate_jaas(property, translated);
	if (strcmp(name, "ssl.truststore.location") == 0)
		return translate_truststore(property, properties_get(all, "ssl.truststore.type"),
									translated);
	if (strcmp(name, "ssl.keystore.location") == 0)
		return translate_keystore(property, properties_get(all, "ssl.keystore.type"), translated);

	if (strcmp(name, "sasl.login.callback.handler.class") == 0 &&
		ends_with(value, ".OAuthBearerLoginCallbackHandler"))
	{
		name = "sasl.oauthbearer.method";
		value = "oidc";
	}
	else if (strcmp(name, "ssl.endpoint.identification.algorithm") == 0 && *value == '\0')
		value = "none";
	else if (ends_with(name, ".buffer.bytes") && strcmp(value, "-1") == 0)
		value = "0";
	else if (ends_with(name, ".pem"))
		value = break_pem_lines(value);

	/* Every client's file lists the brokers; here pglsn_kafka.brokers does. */
	if (!is_ignored(name) && !(property->in_file && strcmp(name, "bootstrap.servers") == 0))
		emit(translated, property, name, value);
	return NULL;
}

Problem *
java_client_translate(const List *properties, List **translated)
{
	ListCell *cell;

	*translated = NIL;
	foreach(cell, properties)
	{
		Problem *problem = translate(lfirst(cell), properties, translated);

		if (problem)
			return problem;
	}
	return NULL;
}
