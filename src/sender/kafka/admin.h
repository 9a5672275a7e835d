/*
 * Asks Kafka to create topics as new_topics describes them. It has a client and a thread of its
 * own, so that a slow controller holds up no lookup.
 */
#ifndef PGLSN_SENDER_KAFKA_ADMIN_H
#define PGLSN_SENDER_KAFKA_ADMIN_H

#include "sender/async_call.h"
#include "sender/config.h"

#define ADMIN_MOST_TOPICS 20
#define ADMIN_WORDS_SIZE 512

typedef struct AdminTopic
{
	char name[TOPIC_MAX_LENGTH + 1];
	bool compacted; /* unless new_topics has a cleanup.policy */
	CreateResult result;
	char words[ADMIN_WORDS_SIZE]; /* Kafka's, unless it was created */
} AdminTopic;

typedef struct AdminRequest
{
	int count; /* 0 closes the client */
	AdminTopic topics[ADMIN_MOST_TOPICS];
	Failure failure;

	AsyncCall call;
	const Config *config;
	struct Client *client; /* kept from one request to the next */
} AdminRequest;

/* Starts request->call; see sender/async_call.h. */
extern void admin_start(const Config *config, AdminRequest *request);

/* Asks what would become of a topic, and creates nothing. It blocks for up to PROTOCOL_TRIAL_MS. */

extern void admin_try(struct Client *client, AdminTopic *topic);

#endif
