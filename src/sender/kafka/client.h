/*
 * A librdkafka handle, and what its events have told of the brokers. One thread uses it at a time.
 *
 * Nothing is done in callbacks, which librdkafka would run on whichever thread commits or flushes.
 */
#ifndef PGLSN_SENDER_KAFKA_CLIENT_H
#define PGLSN_SENDER_KAFKA_CLIENT_H

#include <librdkafka/rdkafka.h>

#include "sender/config.h"

typedef struct Client
{
	const Config *config;
	rd_kafka_t *handle;
	rd_kafka_queue_t *queue;
	rd_kafka_topic_t **topics;
	size_t topic_count;

	char last_error[768];
	rd_kafka_resp_err_t last_code;
	Instant down_since; /* 0 while some broker may be up */
	bool any_up;
	int broker_count;
	BrokerStats brokers[MAX_BROKERS];
	bool brokers_changed;
} Client;

/*
 * A client's properties: the common defaults, then `defaults`, then the user's options, then
 * `fixed`, each overriding those before. Both lists are names and values in turn, ending in NULL,
 * and may be NULL. Returns NULL on a failure.
 */
extern rd_kafka_conf_t *client_configure(const Config *config, const char *const *defaults,
										 const char *const *fixed, Failure *failure);

/*
 * Opens a client with client_configure()'s properties. It reads files, so it blocks. NULL on a
 * failure.
 */
extern Client *client_open(rd_kafka_type_t type, const Config *config, const char *const *defaults,
						   const char *const *fixed, Failure *failure);

/* Blocks until librdkafka's threads have ended, and one can be stuck, say in a name look-up. */
extern void client_close(Client *client);

/* Has another thread close *client, if there is one, and sets that to NULL. It does not block. */
extern void client_discard(Client **client);

/* Lasts as long as the client. NULL on a failure. */
extern rd_kafka_topic_t *client_topic(Client *client, const char *name, Failure *failure);

/*
 * Returns the next event with delivery reports, which the caller destroys, or NULL. On the way it
 * takes note of errors and statistics.
 */
extern rd_kafka_event_t *client_poll(Client *client, int timeout_ms);

/*
 * Asks for the settings of topics, which must differ, and calls `visit` for each that Kafka has
 * answered about within the time. Unlike a request for metadata, this makes no broker create a
 * topic.
 */
extern void client_describe_topics(Client *client, const char *const *names, size_t count,
								   int timeout_ms,
								   void (*visit)(void *, const rd_kafka_ConfigResource_t *),
								   void *argument);

/* One of a described topic's settings, or NULL. */
extern const char *client_config_value(const rd_kafka_ConfigResource_t *topic, const char *name);
extern CleanupPolicy client_cleanup_policy(const rd_kafka_ConfigResource_t *topic);

/*
 * Asks for metadata until a broker answers, and returns how many brokers the cluster has. Returns
 * -1 once all are down or the time is up; client_problem() and client_hint() then say why.
 */
extern int client_await_brokers(Client *client, int64_t patience_us);

/* Notes that a broker has just answered. */
extern void client_note_contact(Client *client);

/* Whether no broker has been in reach for more than a moment. */
extern bool client_is_down(const Client *client, Instant now);

/* The last error, and what to do about it. The relay masks any secret in them. */
extern const char *client_problem(const Client *client);
extern const char *client_hint(const Client *client);

#endif
