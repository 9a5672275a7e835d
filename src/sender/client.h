/*
 * A librdkafka handle that is safe to keep in a PostgreSQL process. Private to this folder.
 *
 * Its threads must be gone before exit() tears down OpenSSL, or the process dies of a signal and
 * takes the cluster with it; so each client is closed at exit, on every path. Its callbacks only
 * note what happened: they never allocate from a memory context or raise an error.
 */
#ifndef PGLSN_CLIENT_H
#define PGLSN_CLIENT_H

#include <librdkafka/rdkafka.h>

#include "lib/ilist.h"

#include "server/compat.h"
#include "server/shared.h"

typedef struct Client
{
	dlist_node node;
	MemoryContext context;
	rd_kafka_t *handle;
	rd_kafka_queue_t *queue;
	rd_kafka_queue_t *results;	/* of admin requests, if it makes any */
	List *topics;				/* their handles */
	rd_kafka_topic_t *consumed; /* whose partition 0 is being read */
	const List *options;
	void *owner;
	volatile bool destroyed;

	char last_error[512];
	rd_kafka_resp_err_t last_code;
	TimestampTz down_since; /* 0 while some broker may be up */
	bool any_up;
	int broker_count;
	BrokerStats brokers[SHARED_MAX_BROKERS];
	bool brokers_changed;
} Client;

/*
 * The settings that every client shares, under `defaults` and then the user's options. `defaults`
 * is names and values in turn, ending in NULL.
 */
extern rd_kafka_conf_t *client_configure(const char *brokers, const List *options,
										 const char *const *defaults);
extern void client_set(rd_kafka_conf_t *config, const char *name, const char *value);

/* Takes over the configuration. The options must outlive the client. */
extern Client *client_open(rd_kafka_type_t type, rd_kafka_conf_t *config, const List *options);

/* False if its threads would not stop; they may then still read what was produced. */
extern bool client_close(Client *client);

extern rd_kafka_topic_t *client_topic(Client *client, const char *name,
									  rd_kafka_topic_conf_t *config);

/* One of a described topic's settings, or NULL. */
extern const char *client_config_value(const rd_kafka_ConfigResource_t *topic, const char *name);

/* Notes that a broker has just answered. */
extern void client_note_contact(Client *client);

/* Whether no broker has been in reach for more than a moment. */
extern bool client_is_down(const Client *client, TimestampTz now);

/* The last error, free of secrets, and what to do about it. */
extern char *client_problem(const Client *client);
extern const char *client_hint(const Client *client);

#endif
