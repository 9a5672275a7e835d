/*
 * Most properties have the same name in both clients. This file has the exceptions: those that are
 * renamed, those that mean nothing outside a JVM or a consumer, and values that are written
 * otherwise, such as a trust store that is a PEM file.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "settings/kafka/jaas.h"
#include "settings/kafka/java_client.h"
#include "settings/kafka/option_mistakes.h"
#include "settings/syntax.h"

#define REGISTRY_PREFIX "schema.registry."

typedef struct Renaming
{
	const char *from;
	const char *to;
} Renaming;

static const Renaming renamed[] = {
	{"max.request.size", "message.max.bytes"},
	{"receive.buffer.bytes", "socket.receive.buffer.bytes"},
	{"send.buffer.bytes", "socket.send.buffer.bytes"},
	{"ssl.keystore.certificate.chain", "ssl.certificate.pem"},
	{"ssl.keystore.key", "ssl.key.pem"},
	{"ssl.truststore.certificates", "ssl.ca.pem"},
};

/* For the JVM or for other clients. A name that ends in a dot is a prefix. */
static const char *const ignored[] = {
	"admin.",
	"apicurio.",
	"auto.commit.interval.ms",
	"auto.offset.reset",
	"buffer.memory",
	"client.dns.lookup",
	"confluent.",
	"consumer.",
	"default.api.timeout.ms",
	"enable.auto.commit",
	"enable.metrics.push",
	"fetch.",
	"group.",
	"heartbeat.interval.ms",
	"isolation.level",
	"key.converter.",
	"key.deserializer",
	"key.serializer",
	"max.block.ms",
	"max.poll.",
	"metadata.max.idle.ms",
	"metric.reporters",
	"metrics.",
	"sasl.kerberos.min.time.before.relogin",
	"sasl.kerberos.ticket.",
	"schema.registry.url",
	"session.timeout.ms",
	"socket.connection.setup.timeout.max.ms",
	"ssl.enabled.protocols",
	"ssl.keymanager.algorithm",
	"ssl.keystore.type",
	"ssl.protocol",
	"ssl.trustmanager.algorithm",
	"ssl.truststore.type",
	"value.converter.",
	"value.deserializer",
	"value.serializer",
};

static const char *const of_registry[] = {"auto.register.schemas", "basic.auth.",
										  "bearer.auth.",		   "latest.cache.ttl.sec",
										  "normalize.schemas",	   REGISTRY_PREFIX};

static bool
is_among(const char *name, const char *const *names, size_t count)
{
	for (size_t i = 0; i < count; i++)
	{
		size_t length = strlen(names[i]);

		if (strncmp(name, names[i], length) == 0 &&
			(name[length] == '\0' || names[i][length - 1] == '.'))
			return true;
	}
	return false;
}

bool
java_client_is_ignored(const char *name, bool in_file, bool has_registry)
{
	/* Every client's file lists the brokers; here pglsn_kafka.brokers does. */
	if (in_file && strcmp(name, "metadata.broker.list") == 0)
		return true;
	if (!has_registry && (option_mistakes_is_of_registry(name) ||
						  is_among(name, of_registry, lengthof(of_registry))))
		return true;
	if (strncmp(name, REGISTRY_PREFIX "ssl.", strlen(REGISTRY_PREFIX "ssl.")) == 0)
		name += strlen(REGISTRY_PREFIX);
	return !option_mistakes_is_of_registry(name) && is_among(name, ignored, lengthof(ignored));
}

/*
 * Java's registry client takes each of its properties with or without "schema.registry." in front.
 * Its TLS properties keep that prefix here, which tells them from the brokers'.
 */
const char *
java_client_own_name(const char *name)
{
	const char *rest = strncmp(name, REGISTRY_PREFIX, strlen(REGISTRY_PREFIX)) == 0
						   ? name + strlen(REGISTRY_PREFIX)
						   : NULL;

	if (rest && strncmp(rest, "ssl.", strlen("ssl.")) == 0)
		return psprintf(REGISTRY_PREFIX "%s", java_client_own_name(rest));
	if (rest && is_among(rest, of_registry, lengthof(of_registry)))
		return rest;
	for (size_t i = 0; i < lengthof(renamed); i++)
		if (strcmp(renamed[i].from, name) == 0)
			return renamed[i].to;
	return name;
}

static bool
ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) &&
		   pg_strcasecmp(text + strlen(text) - strlen(end), end) == 0;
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

/* librdkafka reads a PEM file itself. Any other kind of store is opened by the sender. */
static bool
is_pem_store(const Property *property, const char *type)
{
	return type ? pg_strcasecmp(type, "PEM") == 0
				: ends_with(property->value, ".pem") || ends_with(property->value, ".crt");
}

Problem *
java_client_translate(const Property *property, const char *canonical, const List *all,
					  List **translated)
{
	const char *name = java_client_own_name(canonical);
	const char *value = property->value;

	if (strcmp(name, "sasl.jaas.config") == 0)
		return jaas_translate(property, all, translated);

	if (strcmp(name, "ssl.truststore.location") == 0 &&
		is_pem_store(property, properties_get(all, "ssl.truststore.type")))
		name = "ssl.ca.location";
	else if (strcmp(name, "ssl.keystore.location") == 0 &&
			 is_pem_store(property, properties_get(all, "ssl.keystore.type")))
	{
		properties_add(translated, property, "ssl.certificate.location", value);
		name = "ssl.key.location";
	}
	else if ((strcmp(name, "sasl.login.callback.handler.class") == 0 ||
			  strcmp(name, "sasl.client.callback.handler.class") == 0) &&
			 jaas_method_of_handler(value))
	{
		name = "sasl.oauthbearer.method";
		value = jaas_method_of_handler(value);
	}
	else if (strcmp(name, "sasl.mechanisms") == 0 && pg_strcasecmp(value, "AWS_MSK_IAM") == 0)
	{
		properties_add(translated, property, "sasl.oauthbearer.method", JAAS_METHOD_AWS);
		value = "OAUTHBEARER";
	}
	else if (ends_with(name, "ssl.endpoint.identification.algorithm") && *value == '\0')
		value = "none";
	else if (ends_with(name, ".buffer.bytes") && strcmp(value, "-1") == 0)
		value = "0";
	else if (ends_with(name, ".pem"))
		value = break_pem_lines(value);

	/* Errors name a property as the user wrote it. */
	properties_add(translated, property, strcmp(name, canonical) == 0 ? property->name : name,
				   value);
	return NULL;
}

const char *
java_client_name(size_t number)
{
	if (number < lengthof(renamed))
		return renamed[number].from;
	return number == lengthof(renamed) ? "sasl.jaas.config" : NULL;
}
