/*
 * All of the sender's Kafka clients are made here, so that each has the same options, certificates
 * and login. librdkafka reports errors, logs and statistics as events on one queue, from which
 * client_poll() keeps the last error and the state of the brokers.
 */
#include <stdio.h>

#include "common/version.h"
#include "sender/async_call.h"
#include "sender/kafka/client.h"
#include "sender/kafka/statistics.h"
#include "sender/login/sasl.h"
#include "sender/login/tls_files.h"
#include "sender/memory.h"

/*
 * Brokers count as down only after this long. With a name that has several addresses, or a list
 * with a dead broker, the first attempt fails and a later one connects.
 */
#define DOWN_GRACE_US MILLISECONDS(1500)

#define ATTEMPT_MS 1000

#define OPTIONS_HINT "Correct pglsn_kafka.kafka_options or the options file."

void
client_note_contact(Client *client)
{
	client->any_up = true;
	client->down_since = 0;
	client->last_code = RD_KAFKA_RESP_ERR_NO_ERROR;
	client->last_error[0] = '\0';
}

static bool
is_login_error(int code)
{
	return code == RD_KAFKA_RESP_ERR__AUTHENTICATION || code == RD_KAFKA_RESP_ERR__SSL;
}

static void
note_error(Client *client, int code, const char *reason)
{
	if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN)
		client->any_up = false;
	if (!client->any_up && !client->down_since)
		client->down_since = clock_now();

	/*
	 * Keep the most telling error. "All brokers are down" names no cause, and a refused login is
	 * followed by errors about the closed connection.
	 */
	if (client->last_code && (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN ||
							  (is_login_error(client->last_code) && !is_login_error(code))))
		return;
	client->last_code = code;
	snprintf(client->last_error, sizeof(client->last_error), "%s", reason);
}

static void
note_log(Client *client, rd_kafka_event_t *event)
{
	const char *facility, *text;
	int level;

	if (rd_kafka_event_log(event, &facility, &text, &level) == 0 && !client->last_code &&
		strcmp(facility, "CONFWARN") != 0)
		snprintf(client->last_error, sizeof(client->last_error), "%s", text);
}

static void
note_statistics(Client *client, rd_kafka_event_t *event)
{
	bool any_up = false;

	/* The JSON is parsed in place, which is safe because nobody else reads this event. */
	client->broker_count = statistics_read_brokers((char *) rd_kafka_event_stats(event),
												   client->brokers, client->broker_count, &any_up);
	client->brokers_changed = true;
	if (any_up && client->down_since)
		client_note_contact(client);
	client->any_up = any_up;
}

rd_kafka_event_t *
client_poll(Client *client, int timeout_ms)
{
	rd_kafka_event_t *event;

	for (; (event = rd_kafka_queue_poll(client->queue, timeout_ms)); timeout_ms = 0)
	{
		rd_kafka_event_type_t type = rd_kafka_event_type(event);

		if (type == RD_KAFKA_EVENT_DR)
			return event;
		if (type == RD_KAFKA_EVENT_ERROR)
			note_error(client, rd_kafka_event_error(event), rd_kafka_event_error_string(event));
		else if (type == RD_KAFKA_EVENT_LOG)
			note_log(client, event);
		else if (type == RD_KAFKA_EVENT_STATS)
			note_statistics(client, event);
		rd_kafka_event_destroy(event);
	}
	return NULL;
}

static bool
set_property(rd_kafka_conf_t *properties, const char *name, const char *value, Failure *failure)
{
	char problem[512];

	return !value ||
		   rd_kafka_conf_set(properties, name, value, problem, sizeof(problem)) ==
			   RD_KAFKA_CONF_OK ||
		   FAILURE_SET(failure, PROPERTY_REFUSED,
					   "Correct it in pglsn_kafka.kafka_options or the options file, or install a "
					   "librdkafka that has the feature.",
					   rd_kafka_version_str(), name, problem);
}

static bool
set_properties(rd_kafka_conf_t *properties, const char *const *pairs, Failure *failure)
{
	for (; pairs && *pairs; pairs += 2)
		if (!set_property(properties, pairs[0], pairs[1], failure))
			return false;
	return true;
}

/* Whether the sender reads this option itself, so that librdkafka need not know it. */
static bool
is_ours(const char *name)
{
	/* clang-format off */
	static const char *const prefixes[] = {
		"auto.register.", "basic.auth.", "bearer.auth.", "https.", "latest.cache.", "normalize.",
		"sasl.aws.", "sasl.kerberos.keytab", "sasl.oauthbearer.client.", "sasl.oauthbearer.extensions",
		"sasl.oauthbearer.header.", "sasl.oauthbearer.method", "sasl.oauthbearer.scope",
		"sasl.oauthbearer.token.",
		"schema.registry.", "ssl.ca.location", "ssl.certificate.", "ssl.key", "ssl.truststore."};
	/* clang-format on */

	for (size_t i = 0; i < COUNT_OF(prefixes); i++)
		if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
			return true;
	return false;
}

static bool
set_tls_files(rd_kafka_conf_t *properties, const Config *config, Failure *failure)
{
	const char *protocol = config_option(config, "security.protocol");
	TlsFiles files;

	if (!protocol || !strcasestr(protocol, "ssl"))
		return true;
	return tls_files_open(config, TLS_FOR_BROKERS, &files, failure) &&
		   set_property(properties, "ssl.ca.location", files.authority, failure) &&
		   set_property(properties, "ssl.certificate.location", files.certificate, failure) &&
		   set_property(properties, "ssl.key.location", files.key, failure) &&
		   set_property(properties, "ssl.key.password", files.key_password, failure);
}

rd_kafka_conf_t *
client_configure(const Config *config, const char *const *defaults, const char *const *fixed,
				 Failure *failure)
{
	/* clang-format off */
	static const char *const shared_defaults[] = {
		"client.id", EXTENSION_NAME,
		"socket.nagle.disable", "true",
		"socket.keepalive.enable", "true",
		"reconnect.backoff.max.ms", "2000",
		NULL};
	const char *const shared_fixed[] = {
		"bootstrap.servers", config->brokers,
		"log.queue", "true",
		"log_level", "4",
		NULL};
	/* clang-format on */

	/* Merely asking about a topic would otherwise have a broker create it with its own defaults. */
	static const char *const as_creator[] = {"allow.auto.create.topics", "false", NULL};
	rd_kafka_conf_t *properties = rd_kafka_conf_new();
	bool good = set_properties(properties, shared_defaults, failure) &&
				set_properties(properties, defaults, failure);

	for (const Property *option = config->options; good && option->name; option++)
		good =
			is_ours(option->name) || set_property(properties, option->name, option->value, failure);
	if (!good || !set_tls_files(properties, config, failure) ||
		!set_properties(properties, shared_fixed, failure) ||
		!set_properties(properties, config->creates_topics ? as_creator : NULL, failure) ||
		!set_properties(properties, fixed, failure))
	{
		rd_kafka_conf_destroy(properties);
		return NULL;
	}
	sasl_configure(config, properties);
	rd_kafka_conf_set_events(properties, RD_KAFKA_EVENT_DR | RD_KAFKA_EVENT_ERROR |
											 RD_KAFKA_EVENT_LOG | RD_KAFKA_EVENT_STATS);
	return properties;
}

Client *
client_open(rd_kafka_type_t type, const Config *config, const char *const *defaults,
			const char *const *fixed, Failure *failure)
{
	rd_kafka_conf_t *properties = client_configure(config, defaults, fixed, failure);

	/* Tokens are renewed by a callback, which a queue that is read for events would not run. */
	bool has_tokens = sasl_is(config, "OAUTHBEARER");
	char problem[512];
	rd_kafka_t *handle;
	rd_kafka_error_t *error;
	Client *client;

	if (!properties)
		return NULL;
	rd_kafka_conf_enable_sasl_queue(properties, has_tokens);
	if (!(handle = rd_kafka_new(type, properties, problem, sizeof(problem))))
	{
		rd_kafka_conf_destroy(properties);
		FAILURE_SET(failure, OPTIONS_REFUSED, OPTIONS_HINT, rd_kafka_version_str(), problem);
		return NULL;
	}

	/* This fails, harmlessly, where security.protocol leaves the mechanism unused. */
	if (has_tokens && (error = rd_kafka_sasl_background_callbacks_enable(handle)))
		rd_kafka_error_destroy(error);
	rd_kafka_set_log_queue(handle, NULL);
	client = memory_zeroed(1, sizeof(Client));
	client->config = config;
	client->handle = handle;
	client->queue = rd_kafka_queue_get_main(handle);
	return client;
}

void
client_close(Client *client)
{
	for (size_t i = 0; i < client->topic_count; i++)
		rd_kafka_topic_destroy(client->topics[i]);
	rd_kafka_queue_destroy(client->queue);
	rd_kafka_destroy(client->handle);
	free(client->topics);
	free(client);
}

static void *
close_on_thread(void *client)
{
	client_close(client);
	return NULL;
}

void
client_discard(Client **client)
{
	if (*client)
		async_call_send_off(close_on_thread, *client);
	*client = NULL;
}

rd_kafka_topic_t *
client_topic(Client *client, const char *name, Failure *failure)
{
	rd_kafka_topic_t *topic = rd_kafka_topic_new(client->handle, name, NULL);

	if (!topic)
	{
		FAILURE_SET(failure, TOPIC_OPTIONS_REFUSED, OPTIONS_HINT, name,
					rd_kafka_err2str(rd_kafka_last_error()));
		return NULL;
	}
	client->topics =
		memory_checked(realloc(client->topics, sizeof(topic) * (client->topic_count + 1)));
	return client->topics[client->topic_count++] = topic;
}

void
client_describe_topics(Client *client, const char *const *names, size_t count, int timeout_ms,
					   void (*visit)(void *, const rd_kafka_ConfigResource_t *), void *argument)
{
	const rd_kafka_ConfigResource_t **answers = NULL;
	rd_kafka_ConfigResource_t **requests;
	rd_kafka_queue_t *queue;
	rd_kafka_event_t *event;

	if (count == 0)
		return;
	requests = memory_zeroed(count, sizeof(rd_kafka_ConfigResource_t *));
	for (size_t i = 0; i < count; i++)
		requests[i] =
			memory_checked(rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, names[i]));
	queue = rd_kafka_queue_new(client->handle);
	rd_kafka_DescribeConfigs(client->handle, requests, count, NULL, queue);
	rd_kafka_ConfigResource_destroy_array(requests, count);
	free(requests);
	if ((event = rd_kafka_queue_poll(queue, timeout_ms)) && !rd_kafka_event_error(event))
		answers = rd_kafka_DescribeConfigs_result_resources(
			rd_kafka_event_DescribeConfigs_result(event), &count);
	for (size_t i = 0; answers && i < count; i++)
		if (answers[i])
			visit(argument, answers[i]);
	rd_kafka_event_destroy(event);
	rd_kafka_queue_destroy(queue);
}

const char *
client_config_value(const rd_kafka_ConfigResource_t *topic, const char *name)
{
	size_t count;
	const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(topic, &count);

	for (size_t i = 0; i < count; i++)
		if (strcmp(rd_kafka_ConfigEntry_name(entries[i]), name) == 0)
			return rd_kafka_ConfigEntry_value(entries[i]);
	return NULL;
}

CleanupPolicy
client_cleanup_policy(const rd_kafka_ConfigResource_t *topic)
{
	const char *policy = client_config_value(topic, "cleanup.policy");

	if (rd_kafka_ConfigResource_error(topic) == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
		return POLICY_NO_TOPIC;
	if (!policy)
		return POLICY_UNKNOWN;
	if (!strstr(policy, "compact"))
		return POLICY_DELETE;
	return strstr(policy, "delete") ? POLICY_BOTH : POLICY_COMPACT;
}

int
client_await_brokers(Client *client, int64_t patience_us)
{
	Instant deadline = clock_now() + patience_us;
	const struct rd_kafka_metadata *metadata;
	int count;

	while (rd_kafka_metadata(client->handle, false, NULL, &metadata, ATTEMPT_MS))
	{
		client_poll(client, 10);
		if (client_is_down(client, clock_now()) || clock_now() > deadline)
			return -1;
	}
	count = metadata->broker_cnt;
	rd_kafka_metadata_destroy(metadata);
	client_poll(client, 0);
	client_note_contact(client);
	return count;
}

bool
client_is_down(const Client *client, Instant now)
{
	return client->down_since && now - client->down_since > DOWN_GRACE_US;
}

const char *
client_problem(const Client *client)
{
	return client->last_error[0] ? client->last_error : "no answer";
}

const char *
client_hint(const Client *client)
{
	if (client->last_code == RD_KAFKA_RESP_ERR__SSL)
		return "Check the certificates, the ssl.* options, and that the port is one for TLS.";
	if (client->last_code != RD_KAFKA_RESP_ERR__AUTHENTICATION)
		return "Check that the brokers are up, pglsn_kafka.brokers and security.protocol.";
	return sasl_hint(client->config);
}
