/*
 * Reads a topic back, for verify() and repair(). common/protocol.h has the requests, and
 * verify/comparison.h the reasons for their order.
 *
 * It joins no consumer group and commits no offset, so it needs only Read on the topic. It changes
 * nothing in Kafka or the registry, and makes no broker create the topic.
 */
#ifndef PGLSN_SENDER_KAFKA_FETCH_H
#define PGLSN_SENDER_KAFKA_FETCH_H

#include "sender/async_call.h"
#include "sender/config.h"

typedef struct Fetch
{
	/* As in FetchRequest; the asker frees the strings. */
	FetchKind kind;
	char *name;
	char *schema;
	uint32_t id;

	ByteQueue answer; /* the asker empties it */
	bool is_at_end;
	Failure failure;

	AsyncCall call;
	const Config *config;
	struct TopicReader *reader; /* kept from one call to the next */
} Fetch;

/* Starts fetch->call; see sender/async_call.h. */
extern void fetch_start(const Config *config, Fetch *fetch);

#endif
