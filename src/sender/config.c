/*
 * Copies the configuration out of the socket's buffer, as C strings that the libraries can take.
 */
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "common/unpacker.h"
#include "sender/config.h"
#include "sender/memory.h"

/*
 * librdkafka keeps about this much for each topic that a producer has used, until the producer is
 * closed. max_buffer therefore bounds the topics of one producer.
 */
#define HANDLE_BYTES (32 * 1024)
#define LEAST_TOPICS 1000

static Property *
properties_of(Bytes pairs)
{
	Property *properties = memory_zeroed(pairs.length / 8 + 1, sizeof(Property));
	Unpacker in = unpacker_of(pairs);
	Bytes name, value;

	for (Property *next = properties; unpack_header(&in, &name, &value); next++)
		*next = (Property){memory_string(name), memory_string(value)};
	return properties;
}

void
config_read(Config *config, const Configure *message)
{
	const char *life;

	*config = (Config){.mode = message->mode,
					   .brokers = memory_string(message->brokers),
					   .options = properties_of(message->options),
					   .environment = properties_of(message->environment),
					   .transactional_id = memory_string(message->transactional_id),
					   .position_topic = memory_string(message->position_topic),
					   .registry = memory_string(message->registry),
					   .hold_rejected = message->hold_rejected,
					   .small_transactions = message->small_transactions,
					   .missing_topic_timeout_us = MILLISECONDS(message->missing_topic_timeout_ms),
					   .most_topics = MAX(message->buffer_bytes / HANDLE_BYTES, LEAST_TOPICS),
					   .creates_topics = message->new_topics.enabled,
					   .new_partitions = message->new_topics.partitions,
					   .new_replicas = message->new_topics.replicas,
					   .new_configs = properties_of(message->new_topics.configs),
					   .probed_topics = properties_of(message->probed_topics),
					   .topics_per_day = message->new_topics.most_per_day};
	life = config_option(config, "latest.cache.ttl.sec");
	config->latest_life_us = life ? SECONDS(MAX(MIN(strtol(life, NULL, 10), INT32_MAX), 0)) : 0;
}

const char *
config_option(const Config *config, const char *name)
{
	const Property *option = config->options;

	while (option->name && strcmp(option->name, name) != 0)
		option++;
	return option->value;
}

bool
config_option_is(const Config *config, const char *name, const char *value)
{
	const char *given = config_option(config, name);

	return given && strcasecmp(given, value) == 0;
}

bool
failure_set(Failure *failure, ProblemCode code, const char *hint, const char *format, ...)
{
	va_list arguments;

	if (failure_is_set(failure))
		return false;
	failure->code = code;
	snprintf(failure->hint, sizeof(failure->hint), "%s", hint ? hint : "");
	va_start(arguments, format);
	vsnprintf(failure->message, sizeof(failure->message), format, arguments);
	va_end(arguments);
	return false;
}
