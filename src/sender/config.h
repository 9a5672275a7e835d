/*
 * The sender's copy of CONFIGURE, and the failure that ends its work. The configuration is complete
 * before the first thread starts and never changes, so any thread may read it.
 */
#ifndef PGLSN_SENDER_CONFIG_H
#define PGLSN_SENDER_CONFIG_H

#include "common/clock.h"
#include "common/protocol.h"

#define OFFSET_UNKNOWN (-1)

typedef struct Property
{
	char *name;
	char *value;
} Property;

typedef struct Config
{
	SenderMode mode;
	char *brokers;
	Property *options; /* the user's, ending in one without a name */
	Property *environment;
	char *transactional_id;
	char *position_topic;
	char *registry;			/* URLs with commas between; empty for none */
	int64_t latest_life_us; /* of a cached schema; not positive for the default */
	bool hold_rejected;
	bool small_transactions;
	int64_t missing_topic_timeout_us; /* 0 waits for ever */
	size_t most_topics;				  /* for which one producer may keep a handle */

	/* new_topics */
	bool creates_topics;
	int32_t new_partitions;
	int32_t new_replicas;
	Property *new_configs;
	int64_t topics_per_day;
	Property *probed_topics;

	/* As librdkafka has them, whoever set them; see producer_read_config() */
	size_t most_record_bytes;
	size_t batch_bytes;
	bool compresses;
	int64_t linger_us;
	int64_t refresh_us;
	int64_t transaction_timeout_us;
} Config;

extern void config_read(Config *config, const Configure *message);

static inline bool
config_is_probe(const Config *config)
{
	return config->mode <= MODE_PROBE_REGISTRY;
}

/* One of the user's options, or NULL. */
extern const char *config_option(const Config *config, const char *name);

/* Whether it has this value, in any case. */
extern bool config_option_is(const Config *config, const char *name, const char *value);

/* Why the sender can do no more. It is set once `message` is not empty. */
typedef struct Failure
{
	ProblemCode code;
	char message[1024];
	const char *detail;
	char hint[1024];
} Failure;

/* The first failure stands. Returns false, for the caller to return. */
extern bool failure_set(Failure *failure, ProblemCode code, const char *hint, const char *format,
						...) __attribute__((format(printf, 4, 5)));

/* The same, with the message that common/problem_codes.h has for the code, and its arguments. */
#define FAILURE_SET(failure, name, hint, ...)                                                      \
	failure_set(failure, PROBLEM_##name, hint, problem_format_##name, ##__VA_ARGS__)

static inline bool
failure_is_set(const Failure *failure)
{
	return failure->message[0] != '\0';
}

/* Takes over a failure that another thread has met, if it has met one. The first failure stands. */
static inline void
failure_take(Failure *failure, const Failure *other)
{
	if (failure_is_set(other) && !failure_is_set(failure))
		*failure = *other;
}

#endif
