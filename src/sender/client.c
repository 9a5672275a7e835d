#include "postgres.h"

#include <unistd.h>

#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "sender/call.h"
#include "sender/client.h"
#include "settings/kafka_options.h"
#include "common/json_scan.h"

#define CLOSE_TIMEOUT_MS 1000

/* A name with several addresses, or a list with a dead one, fails at first and then connects. */
#define DOWN_GRACE_MS 1500

#define FIRST_VERSION_WITH_SCRAM_FIX 0x02060100

static dlist_head clients = DLIST_STATIC_INIT(clients);
static bool threads_left_behind;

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
		client->down_since = GetCurrentTimestamp();

	/* A refused login is followed by errors that say less. */
	if (client->last_code && (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN ||
							  (is_login_error(client->last_code) && !is_login_error(code))))
		return;
	client->last_code = code;
	strlcpy(client->last_error, reason, sizeof(client->last_error));
}

static void
on_error(rd_kafka_t *handle, int code, const char *reason, void *client)
{
	call_enter_callback();
	note_error(client, code, reason);
	call_leave_callback();
}

static void
on_log(const rd_kafka_t *handle, int level, const char *facility, const char *text)
{
	Client *client = rd_kafka_opaque(handle);

	call_enter_callback();
	if (!client->last_code && strcmp(facility, "CONFWARN") != 0)
		strlcpy(client->last_error, text, sizeof(client->last_error));
	call_leave_callback();
}

static void
copy_ascii(char *target, size_t size, Bytes text, bool lower)
{
	size_t length = Min(text.length, size - 1);

	for (size_t i = 0; i < length; i++)
	{
		unsigned char c = (unsigned char) text.data[i];

		target[i] = (char) (c < ' ' || c > '~' ? '?' : lower ? pg_ascii_tolower(c) : c);
	}
	target[length] = '\0';
}

/* False for the pseudo-brokers that librdkafka keeps for its own ends. */
static bool
read_broker(JsonScan *scan, BrokerStats *broker)
{
	bool real = false;
	Bytes name, inner;

	*broker = (BrokerStats){0};
	json_open(scan, '{');
	while (json_next_member(scan, &name))
	{
		Bytes value;

		if (JSON_IS(name, "rtt"))
		{
			json_open(scan, '{');
			while (json_next_member(scan, &inner))
			{
				value = json_value(scan);
				if (JSON_IS(inner, "avg"))
					broker->rtt_us = (int64) json_digits(value, 10);
			}
			continue;
		}
		value = json_value(scan);
		if (JSON_IS(name, "nodename"))
			copy_ascii(broker->address, sizeof(broker->address), value, false);
		else if (JSON_IS(name, "state"))
			copy_ascii(broker->state, sizeof(broker->state), value, true);
		else if (JSON_IS(name, "nodeid"))
			broker->node_id = JSON_IS(value, "-1") ? -1 : (int32) json_digits(value, 10);
		else if (JSON_IS(name, "source"))
			real = JSON_IS(value, "configured") || JSON_IS(value, "learned");
		else if (JSON_IS(name, "txerrs") || JSON_IS(name, "rxerrs") ||
				 JSON_IS(name, "req_timeouts") || JSON_IS(name, "disconnects"))
			broker->errors += json_digits(value, 10);
	}
	return real && !scan->failed;
}

static int
find_broker(const BrokerStats *brokers, int count, const char *address)
{
	int at = 0;

	while (at < count && strcmp(brokers[at].address, address) != 0)
		at++;
	return at;
}

static int
on_statistics(rd_kafka_t *handle, char *json, size_t length, void *opaque)
{
	Client *client = opaque;
	JsonScan scan = json_scan(json, length);
	BrokerStats found[SHARED_MAX_BROKERS] = {0}, broker;
	int count = 0;
	bool any_up = false;
	Bytes name;

	call_enter_callback();
	json_open(&scan, '{');
	while (json_next_member(&scan, &name) && !JSON_IS(name, "brokers"))
		json_value(&scan);
	json_open(&scan, '{');
	while (json_next_member(&scan, &name))
		if (read_broker(&scan, &broker))
		{
			int before = find_broker(client->brokers, client->broker_count, broker.address);
			int at = find_broker(found, count, broker.address);

			any_up |= strcmp(broker.state, "up") == 0;
			if (broker.rtt_us == 0 && before < client->broker_count)
				broker.rtt_us = client->brokers[before].rtt_us;

			/* A bootstrap address gives way to the broker that turned out to be there. */
			if (at < SHARED_MAX_BROKERS && (at == count || broker.node_id >= 0))
				found[at] = broker;
			count += at == count && at < SHARED_MAX_BROKERS;
		}
	memcpy(client->brokers, found, sizeof(BrokerStats) * count);
	client->broker_count = count;
	client->brokers_changed = true;
	if (any_up && client->down_since)
		client_note_contact(client);
	client->any_up = any_up;
	call_leave_callback();
	return 0;
}

static void
set_property(rd_kafka_conf_t *config, const char *name, const char *value, const List *options)
{
	char problem[512];

	if (rd_kafka_conf_set(config, name, value, problem, sizeof(problem)) == RD_KAFKA_CONF_OK)
		return;
	rd_kafka_conf_destroy(config);
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("librdkafka %s refuses property \"%s\": %s", rd_kafka_version_str(), name,
				   kafka_options_redact(options, problem)),
			errhint("Correct it in pglsn_kafka.kafka_options or the options file, or install a "
					"librdkafka that has the feature."));
}

void
client_set(rd_kafka_conf_t *config, const char *name, const char *value)
{
	set_property(config, name, value, NIL);
}

rd_kafka_conf_t *
client_configure(const char *brokers, const List *options, const char *const *defaults)
{
	rd_kafka_conf_t *config = rd_kafka_conf_new();
	ListCell *cell;

	client_set(config, "client.id", EXTENSION_NAME);
	client_set(config, "socket.nagle.disable", "true");
	client_set(config, "socket.keepalive.enable", "true");
	client_set(config, "reconnect.backoff.max.ms", "2000");
	for (; *defaults; defaults += 2)
		client_set(config, defaults[0], defaults[1]);
	foreach(cell, options)
		set_property(config, ((KafkaOption *) lfirst(cell))->name,
					 ((KafkaOption *) lfirst(cell))->value, options);
	client_set(config, "bootstrap.servers", brokers);
	client_set(config, "log.queue", "true");
	client_set(config, "log_level", "4");
	rd_kafka_conf_set_error_cb(config, on_error);
	rd_kafka_conf_set_log_cb(config, on_log);
	rd_kafka_conf_set_stats_cb(config, on_statistics);
	return config;
}

static void
close_all(int code, Datum argument)
{
	while (!dlist_is_empty(&clients))
		client_close(dlist_head_element(Client, node, &clients));
}

/* Shared memory is detached by now; only the C library's exit handlers are passed over. */
static void
leave_threads(int code, Datum argument)
{
	if (threads_left_behind)
		_exit(code);
}

Client *
client_open(rd_kafka_type_t type, rd_kafka_conf_t *config, const List *options)
{
	static bool closes_at_exit;
	MemoryContext context = AllocSetContextCreate(TopMemoryContext, "Kafka", ALLOCSET_SMALL_SIZES);
	Client *client = MemoryContextAllocZero(context, sizeof(Client));
	char problem[512];

	if (!closes_at_exit)
	{
		on_shmem_exit(close_all, 0);
		on_proc_exit(leave_threads, 0);
		closes_at_exit = true;
	}
	client->context = context;
	client->options = options;
	rd_kafka_conf_set_opaque(config, client);
	if (!(client->handle = rd_kafka_new(type, config, problem, sizeof(problem))))
	{
		rd_kafka_conf_destroy(config);
		MemoryContextDelete(context);
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("librdkafka %s cannot work with these options: %s", rd_kafka_version_str(),
					   kafka_options_redact(options, problem)),
				errhint("Correct pglsn_kafka.kafka_options or the options file."));
	}
	dlist_push_head(&clients, &client->node);
	rd_kafka_set_log_queue(client->handle, NULL);
	client->queue = rd_kafka_queue_get_main(client->handle);
	return client;
}

rd_kafka_topic_t *
client_topic(Client *client, const char *name, rd_kafka_topic_conf_t *config)
{
	rd_kafka_topic_t *topic = rd_kafka_topic_new(client->handle, name, config);
	MemoryContext caller;

	if (!topic)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("librdkafka refuses topic \"%s\": %s", name,
					   rd_kafka_err2str(rd_kafka_last_error())),
				errhint("Correct pglsn_kafka.kafka_options or the options file."));
	caller = MemoryContextSwitchTo(client->context);
	client->topics = lappend(client->topics, topic);
	MemoryContextSwitchTo(caller);
	return topic;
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

static void *
destroy(void *argument)
{
	Client *client = argument;
	ListCell *cell;

	if (client->consumed)
		rd_kafka_consume_stop(client->consumed, 0);
	foreach(cell, client->topics)
		rd_kafka_topic_destroy(lfirst(cell));
	if (client->results)
		rd_kafka_queue_destroy(client->results);
	rd_kafka_queue_destroy(client->queue);
	rd_kafka_destroy(client->handle);
	client->destroyed = true;
	return NULL;
}

/*
 * rd_kafka_destroy() waits without limit for a thread that is stuck, say in a name look-up, and the
 * postmaster would wait for us. So another thread calls it, and we wait only so long. A handle
 * that is still in a call cannot be destroyed at all.
 */
bool
client_close(Client *client)
{
	pthread_t thread;
	bool started;

	dlist_delete(&client->node);
	started = !call_is_using(client->handle) && call_start_thread(&thread, destroy, client);
	for (int waited = 0; started && !client->destroyed && waited < CLOSE_TIMEOUT_MS; waited++)
		pg_usleep(1000);
	if (!client->destroyed)
	{
		threads_left_behind = true;
		return false;
	}
	pthread_join(thread, NULL);
	MemoryContextDelete(client->context);
	return true;
}

bool
client_is_down(const Client *client, TimestampTz now)
{
	return client->down_since && TimestampDifferenceExceeds(client->down_since, now, DOWN_GRACE_MS);
}

char *
client_problem(const Client *client)
{
	return kafka_options_redact(client->options,
								client->last_error[0] ? client->last_error : "no answer");
}

const char *
client_hint(const Client *client)
{
	const char *mechanism = kafka_options_get(client->options, "sasl.mechanisms");

	if (client->last_code == RD_KAFKA_RESP_ERR__SSL)
		return "Check the certificates and the ssl.* options.";
	if (client->last_code != RD_KAFKA_RESP_ERR__AUTHENTICATION)
		return "Check that the brokers are up, pglsn_kafka.brokers and security.protocol.";
	if (mechanism && pg_strncasecmp(mechanism, "SCRAM", 5) == 0 &&
		rd_kafka_version() < FIRST_VERSION_WITH_SCRAM_FIX)
		return psprintf("SCRAM on Kafka 4 needs librdkafka 2.6.1 or later, and this is %s. "
						"Otherwise check the sasl.* options.",
						rd_kafka_version_str());
	return "Check the user name, the password and the other sasl.* options.";
}
