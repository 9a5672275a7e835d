/*
 * To allow another of librdkafka's properties, add it to `allowed`, and to docs/configuration.md.
 * Make it VALUE_SECRET if its value must not be shown, or VALUE_PATH if a change to the file that
 * it names must restart the relay. `refused` is only there to give a reason: a name in neither list
 * never reaches librdkafka either.
 */
#include "postgres.h"

#include "settings/kafka/allow_list.h"
#include "settings/kafka/jaas.h"
#include "settings/kafka/java_client.h"
#include "settings/kafka/option_mistakes.h"

typedef enum ValueKind
{
	VALUE_PLAIN,
	VALUE_SECRET,
	VALUE_PATH
} ValueKind;

typedef struct Allowed
{
	const char *name;
	ValueKind kind;
} Allowed;

typedef struct Refused
{
	const char *name;	  /* one that ends in a dot is a prefix */
	const char *harmless; /* a value that says what the relay does anyway, or NULL */
	const char *reason;
	const char *hint;
} Refused;

/* All of librdkafka's aliases, up to version 2.15. The lists below use the name on the right. */
static const struct
{
	const char *alias;
	const char *name;
} aliases[] = {
	{"acks", "request.required.acks"},
	{"auto.commit.enable", "enable.auto.commit"},
	{"bootstrap.servers", "metadata.broker.list"},
	{"compression.type", "compression.codec"},
	{"delivery.timeout.ms", "message.timeout.ms"},
	{"max.in.flight", "max.in.flight.requests.per.connection"},
	{"max.partition.fetch.bytes", "fetch.message.max.bytes"},
	{"queue.buffering.max.ms", "linger.ms"},
	{"retries", "message.send.max.retries"},
	{"sasl.mechanism", "sasl.mechanisms"},
	{"sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"},
	{"sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"},
};

static const Allowed allowed[] = {
	{"allow.auto.create.topics", VALUE_PLAIN},
	{"api.version.request.timeout.ms", VALUE_PLAIN},
	{"auto.register.schemas", VALUE_PLAIN},
	{"basic.auth.credentials.source", VALUE_PLAIN},
	{"basic.auth.user.info", VALUE_SECRET},
	{"batch.num.messages", VALUE_PLAIN},
	{"batch.size", VALUE_PLAIN},
	{"bearer.auth.client.id", VALUE_PLAIN},
	{"bearer.auth.client.secret", VALUE_SECRET},
	{"bearer.auth.credentials.source", VALUE_PLAIN},
	{"bearer.auth.identity.pool.id", VALUE_PLAIN},
	{"bearer.auth.issuer.endpoint.url", VALUE_PLAIN},
	{"bearer.auth.logical.cluster", VALUE_PLAIN},
	{"bearer.auth.scope", VALUE_PLAIN},
	{"bearer.auth.token", VALUE_SECRET},
	{"broker.address.family", VALUE_PLAIN},
	{"broker.address.ttl", VALUE_PLAIN},
	{"client.id", VALUE_PLAIN},
	{"client.rack", VALUE_PLAIN},
	{"compression.codec", VALUE_PLAIN},
	{"compression.level", VALUE_PLAIN},
	{"connections.max.idle.ms", VALUE_PLAIN},
	{"enable.sasl.oauthbearer.unsecure.jwt", VALUE_PLAIN},
	{"enable.ssl.certificate.verification", VALUE_PLAIN},
	{"https.ca.location", VALUE_PATH},
	{"https.ca.pem", VALUE_PLAIN},
	{"https.truststore.location", VALUE_PATH},
	{"https.truststore.password", VALUE_SECRET},
	{"latest.cache.ttl.sec", VALUE_PLAIN},
	{"linger.ms", VALUE_PLAIN},
	{"max.in.flight.requests.per.connection", VALUE_PLAIN},
	{"message.copy.max.bytes", VALUE_PLAIN},
	{"message.max.bytes", VALUE_PLAIN},
	{"metadata.max.age.ms", VALUE_PLAIN},
	{"metadata.recovery.rebootstrap.trigger.ms", VALUE_PLAIN},
	{"metadata.recovery.strategy", VALUE_PLAIN},
	{"normalize.schemas", VALUE_PLAIN},
	{"queue.buffering.backpressure.threshold", VALUE_PLAIN},
	{"queue.buffering.max.kbytes", VALUE_PLAIN},
	{"queue.buffering.max.messages", VALUE_PLAIN},
	{"receive.message.max.bytes", VALUE_PLAIN},
	{"reconnect.backoff.max.ms", VALUE_PLAIN},
	{"reconnect.backoff.ms", VALUE_PLAIN},
	{"request.timeout.ms", VALUE_PLAIN},
	{"retry.backoff.max.ms", VALUE_PLAIN},
	{"retry.backoff.ms", VALUE_PLAIN},
	{"sasl.aws.access.key.id", VALUE_PLAIN},
	{"sasl.aws.profile", VALUE_PLAIN},
	{"sasl.aws.region", VALUE_PLAIN},
	{"sasl.aws.role.arn", VALUE_PLAIN},
	{"sasl.aws.role.external.id", VALUE_PLAIN},
	{"sasl.aws.role.session.name", VALUE_PLAIN},
	{"sasl.aws.secret.access.key", VALUE_SECRET},
	{"sasl.aws.session.token", VALUE_SECRET},
	{"sasl.aws.sts.region", VALUE_PLAIN},
	{"sasl.kerberos.keytab", VALUE_PATH},
	{"sasl.kerberos.principal", VALUE_PLAIN},
	{"sasl.kerberos.service.name", VALUE_PLAIN},
	{"sasl.mechanisms", VALUE_PLAIN},
	{"sasl.oauthbearer.client.id", VALUE_PLAIN},
	{"sasl.oauthbearer.client.secret", VALUE_SECRET},
	{"sasl.oauthbearer.config", VALUE_SECRET},
	{"sasl.oauthbearer.extensions", VALUE_PLAIN},
	{"sasl.oauthbearer.header.urlencode", VALUE_PLAIN},
	{"sasl.oauthbearer.method", VALUE_PLAIN},
	{"sasl.oauthbearer.scope", VALUE_PLAIN},
	{"sasl.oauthbearer.token.endpoint.url", VALUE_PLAIN},
	{"sasl.password", VALUE_SECRET},
	{"sasl.username", VALUE_SECRET},
	{"schema.registry.ssl.ca.location", VALUE_PATH},
	{"schema.registry.ssl.ca.pem", VALUE_PLAIN},
	{"schema.registry.ssl.certificate.location", VALUE_PATH},
	{"schema.registry.ssl.certificate.pem", VALUE_PLAIN},
	{"schema.registry.ssl.endpoint.identification.algorithm", VALUE_PLAIN},
	{"schema.registry.ssl.key.location", VALUE_PATH},
	{"schema.registry.ssl.key.password", VALUE_SECRET},
	{"schema.registry.ssl.key.pem", VALUE_SECRET},
	{"schema.registry.ssl.keystore.location", VALUE_PATH},
	{"schema.registry.ssl.keystore.password", VALUE_SECRET},
	{"schema.registry.ssl.truststore.location", VALUE_PATH},
	{"schema.registry.ssl.truststore.password", VALUE_SECRET},
	{"security.protocol", VALUE_PLAIN},
	{"socket.connection.setup.timeout.ms", VALUE_PLAIN},
	{"socket.keepalive.enable", VALUE_PLAIN},
	{"socket.max.fails", VALUE_PLAIN},
	{"socket.nagle.disable", VALUE_PLAIN},
	{"socket.receive.buffer.bytes", VALUE_PLAIN},
	{"socket.send.buffer.bytes", VALUE_PLAIN},
	{"socket.timeout.ms", VALUE_PLAIN},
	{"ssl.ca.location", VALUE_PATH},
	{"ssl.ca.pem", VALUE_PLAIN},
	{"ssl.certificate.location", VALUE_PATH},
	{"ssl.certificate.pem", VALUE_PLAIN},
	{"ssl.cipher.suites", VALUE_PLAIN},
	{"ssl.crl.location", VALUE_PATH},
	{"ssl.curves.list", VALUE_PLAIN},
	{"ssl.endpoint.identification.algorithm", VALUE_PLAIN},
	{"ssl.key.location", VALUE_PATH},
	{"ssl.key.password", VALUE_SECRET},
	{"ssl.key.pem", VALUE_SECRET},
	{"ssl.keystore.location", VALUE_PATH},
	{"ssl.keystore.password", VALUE_SECRET},
	{"ssl.sigalgs.list", VALUE_PLAIN},
	{"ssl.truststore.location", VALUE_PATH},
	{"ssl.truststore.password", VALUE_SECRET},
	{"topic.metadata.refresh.fast.interval.ms", VALUE_PLAIN},
	{"topic.metadata.refresh.interval.ms", VALUE_PLAIN},
	{"topic.metadata.refresh.sparse", VALUE_PLAIN},
	{"transaction.timeout.ms", VALUE_PLAIN},
};

#define LOSES "it could lose events"
#define REORDERS "it could repeat or reorder events"
#define RUNS_CODE "it would run other code inside the database server"
#define OWNED "the relay sets it itself"
#define REMOVE "Remove it."
#define OTHER_LOGIN "Use one of the logins in docs/logins.md."

static const Refused refused[] = {
	{"debug", NULL, "its output can hold secrets", REMOVE},
	{"delivery.report.only.error", "false", LOSES, REMOVE},
	{"enable.gapless.guarantee", NULL, OWNED, REMOVE},
	{"enable.idempotence", "true", REORDERS, "Remove it; the producer is always idempotent."},
	{"interceptor.classes", "", RUNS_CODE, REMOVE},
	{"interceptors", NULL, RUNS_CODE, REMOVE},
	{"internal.termination.signal", NULL, "it would take over one of the server's signals", REMOVE},
	{"log.", NULL, OWNED, REMOVE},
	{"log_level", NULL, OWNED, REMOVE},
	{"message.send.max.retries", "2147483647", LOSES, "Remove it; the relay never gives up."},
	{"message.timeout.ms", "0", LOSES, "Remove it; the relay never gives up."},
	{"metadata.broker.list", NULL, OWNED, "Set pglsn_kafka.brokers instead."},
	{"partitioner", "murmur2_random", OWNED,
	 "Remove it; keys are partitioned as the Java client does, or by a route's partition_column."},
	{"partitioner.", NULL, OWNED,
	 "Remove it; keys are partitioned as the Java client does, or by a route's partition_column."},
	{"plugin.library.paths", NULL, RUNS_CODE, REMOVE},
	{"queuing.strategy", "fifo", REORDERS, REMOVE},
	{"request.required.acks", "all", LOSES, "Remove it; the relay always uses acks=all."},
	{"sasl.client.callback.handler.class", NULL, "only Java can load it", OTHER_LOGIN},
	{"sasl.kerberos.kinit.cmd", "/usr/bin/kinit", RUNS_CODE,
	 "Remove it; tickets come from the keytab with no command."},
	{"sasl.login.class", NULL, "only Java can load it", OTHER_LOGIN},
	{"sasl.login.callback.handler.class", NULL, "only Java can load it",
	 "For OAuth, set sasl.oauthbearer.method=oidc and sasl.oauthbearer.token.endpoint.url."},
	{"ssl.engine.", NULL, RUNS_CODE, REMOVE},
	{"ssl.providers", NULL, RUNS_CODE, REMOVE},
	{"statistics.interval.ms", NULL, OWNED, "Remove it, and read pglsn_kafka.broker_stats."},
	{"sticky.partitioning.linger.ms", NULL, OWNED, REMOVE},
	{"test.mock.", NULL, LOSES, REMOVE},
	{"topic.blacklist", NULL, LOSES, REMOVE},
	{"topic.metadata.propagation.max.ms", NULL, OWNED,
	 "Set pglsn_kafka.missing_topic_timeout instead."},
	{"transactional.id", NULL, OWNED,
	 "Set pglsn_kafka.delivery = exactly_once and pglsn_kafka.transactional_id instead."},
};

static const Allowed *
find_allowed(const char *name)
{
	for (size_t i = 0; i < lengthof(allowed); i++)
	{
		if (strcmp(allowed[i].name, name) == 0)
			return &allowed[i];
	}
	return NULL;
}

static const Refused *
find_refused(const char *name)
{
	for (size_t i = 0; i < lengthof(refused); i++)
	{
		size_t length = strlen(refused[i].name);

		if (strncmp(name, refused[i].name, length) == 0 &&
			(name[length] == '\0' || refused[i].name[length - 1] == '.'))
			return &refused[i];
	}
	return NULL;
}

static const char *
canonical_name(const char *name)
{
	/* librdkafka takes "topic." before a topic's property, but some names begin so anyway. */
	if (strncmp(name, "topic.", 6) == 0 && !find_allowed(name) && !find_refused(name))
		name += 6;
	for (size_t i = 0; i < lengthof(aliases); i++)
	{
		if (strcmp(aliases[i].alias, name) == 0)
			return aliases[i].name;
	}
	return name;
}

static bool
is_given(const List *all, const char *name)
{
	name = java_client_own_name(canonical_name(name));
	foreach_ptr(const Property, property, all)
		if (strcmp(java_client_own_name(canonical_name(property->name)), name) == 0)
			return true;
	return false;
}

/*
 * Whether the property is `known`, misspelt or with a prefix. That is harmless if `known` is
 * ignored.
 */
static Problem *
find_mistake(const Property *property, const char *known, const List *all)
{
	if (java_client_is_ignored(canonical_name(known), property->in_file, true))
		return NULL;
	if (option_mistakes_is_near(property->name, known))
		return properties_problem(property, "is not one that pglsn_kafka accepts",
								  psprintf("Did you mean %s?", known));
	if (option_mistakes_is_prefixed(property->name, known) && !is_given(all, known))
		return properties_problem(property, "has a prefix, and would have no effect",
								  psprintf("Write just %s.", known));
	return NULL;
}

static Problem *
judge_unknown(const Property *property, const List *all)
{
	Problem *problem = NULL;

	for (size_t i = 0; !problem && i < lengthof(aliases); i++)
		problem = find_mistake(property, aliases[i].alias, all);
	for (size_t i = 0; !problem && i < lengthof(allowed); i++)
		problem = find_mistake(property, allowed[i].name, all);
	for (size_t i = 0; !problem && java_client_name(i); i++)
		problem = find_mistake(property, java_client_name(i), all);
	if (problem || (property->in_file && option_mistakes_is_property(property)) ||
		strncmp(property->name, "schema.registry.", strlen("schema.registry.")) == 0)
		return problem;
	return properties_problem(
		property, "is not one that pglsn_kafka accepts",
		property->in_file
			? "Write name=value, as in a .properties file. If it belongs to the line above, end that with a backslash."
			: "Check its spelling against the list of Kafka properties in docs/configuration.md.");
}

static Problem *
refuse(const Property *property, const Refused *rule)
{
	const char *value = property->value;

	if (strcmp(rule->name, "request.required.acks") == 0 && strcmp(value, "-1") == 0)
		value = "all";
	if (rule->harmless && pg_strcasecmp(value, rule->harmless) == 0)
		return NULL;
	return properties_problem(property, psprintf("is not allowed, because %s", rule->reason),
							  rule->hint);
}

static List *
set_option(List *options, const Allowed *rule, const char *value)
{
	KafkaOption *option = NULL;

	foreach_ptr(KafkaOption, each, options)
		if (strcmp(each->name, rule->name) == 0)
			option = each;
	if (!option)
	{
		option = palloc(sizeof(KafkaOption));
		option->name = pstrdup(rule->name);
		option->secret = rule->kind == VALUE_SECRET;
		options = lappend(options, option);
	}
	option->value = pstrdup(value);
	return options;
}

/* The name of the mechanism as librdkafka wants it. */
static const char *
find_mechanism(const char *value)
{
	static const char *const mechanisms[] = {"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512",
											 "OAUTHBEARER", "GSSAPI"};

	for (size_t i = 0; i < lengthof(mechanisms); i++)
	{
		if (pg_strcasecmp(value, mechanisms[i]) == 0)
			return mechanisms[i];
	}
	return NULL;
}

/* The values of properties that the sender reads itself. librdkafka checks those that it reads. */
static Problem *
check_choice(const Property *property, const char *name)
{
	static const char *const choices[][2] = {
		{"auto.register.schemas", "true or false"},
		{"basic.auth.credentials.source", "USER_INFO, SASL_INHERIT or URL"},
		{"bearer.auth.credentials.source", "STATIC_TOKEN, OAUTHBEARER or SASL_OAUTHBEARER_INHERIT"},
		{"normalize.schemas", "true or false"},
		{"sasl.oauthbearer.header.urlencode", "true or false"},
		{"sasl.oauthbearer.method", "default, oidc or " JAAS_METHOD_AWS}};

	for (size_t i = 0; i < lengthof(choices); i++)
	{
		if (strcmp(name, choices[i][0]) != 0)
			continue;
		for (char *rest, *word = strtok_r(pstrdup(choices[i][1]), ", ", &rest); word;
			 word = strtok_r(NULL, ", ", &rest))
			if (pg_strcasecmp(word, property->value) == 0 && strcmp(word, "or") != 0)
				return NULL;
		return properties_problem(property, "has a value that is not supported",
								  psprintf("Use %s.", choices[i][1]));
	}
	return NULL;
}

static Problem *
apply(const Property *property, const List *all, List **options, List **ignored)
{
	const char *name = canonical_name(property->name);
	const char *value = property->value;
	const Allowed *rule = find_allowed(name);
	Problem *problem;

	if (!rule && !find_refused(name))
	{
		*ignored = lappend(*ignored, unconstify(Property *, property));
		return judge_unknown(property, all);
	}
	if ((problem = option_mistakes_in_value(property, rule && rule->kind == VALUE_SECRET)))
		return problem;
	if (!rule)
		return refuse(property, find_refused(name));
	if (strcmp(name, "sasl.mechanisms") == 0 && !(value = find_mechanism(value)))
		return properties_problem(
			property, "names a mechanism that is not supported",
			"Use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM or GSSAPI.");
	if ((problem = check_choice(property, name)))
		return problem;
	*options = set_option(*options, rule, value);
	return NULL;
}

Problem *
allow_list_apply(const List *properties, bool has_registry, List **options, List **ignored)
{
	Problem *problem = NULL;

	*options = *ignored = NIL;
	foreach_ptr(Property, property, properties)
	{
		const char *name = canonical_name(property->name);
		List *translated = NIL;

		if (java_client_is_ignored(name, property->in_file, has_registry))
			*ignored = lappend(*ignored, property);
		else
			problem = setting_problem_join(
				problem, java_client_translate(property, name, properties, &translated));
		foreach_ptr(Property, translation, translated)
			problem =
				setting_problem_join(problem, apply(translation, properties, options, ignored));
	}
	return problem;
}

bool
allow_list_is_path(const char *name)
{
	const Allowed *rule = find_allowed(name);

	return rule && rule->kind == VALUE_PATH;
}
