/*
 * The state that the parts of the dispatcher share, and the ways in which a record leaves it.
 */
#ifndef PGLSN_SENDER_DISPATCH_STATE_H
#define PGLSN_SENDER_DISPATCH_STATE_H

#include "sender/dispatch/topics.h"
#include "sender/kafka/admin.h"
#include "sender/registry/avro_work.h"
#include "sender/registry/registry.h"

/* What has gone wrong in the open Kafka transaction. */
typedef enum Damage
{
	DAMAGE_NONE,
	DAMAGE_UNEXPLAINED,
	DAMAGE_EXPLAINED /* by a record or a topic */
} Damage;

/* See sender/dispatch/creation.h. */
typedef struct Creator
{
	Allowance allowance;
	size_t limited_topics; /* that wait for it, as of the last sweep */

	AdminRequest request;
	bool paid_now[ADMIN_MOST_TOPICS]; /* and not for an earlier request */
	int at_stake;					  /* how many of those there are, until the answer */
	uint64_t before_sequence;
	Instant answered_at;
	Instant failed_at;
} Creator;

#define MOST_SCHEMA_REQUESTS 8

/* See sender/dispatch/serializer.h. */
typedef struct Serializer
{
	char **schemas; /* the relay's own, by their numbers less one */
	uint32_t schema_count;
	AvroWork work;
	char misfit[AVRO_MISFIT_SIZE];
	Instant turn;		/* the Dispatch.now of the loop's turn that `turn_steps` is about */
	int64_t turn_steps; /* that its payloads have taken */
	int asking;

	struct
	{
		Topic *topic; /* NULL if this one is free */
		Subject *subject;
		uint64_t before_sequence;
		SchemaRequest request;
	} requests[MOST_SCHEMA_REQUESTS];
} Serializer;

#define REPLIES_MOST_TICKETS 4096

typedef struct Replies
{
	ByteQueue out;
	size_t ticket_count;
	uint32_t tickets[REPLIES_MOST_TICKETS]; /* delivered, packed, and not in `out` yet */
} Replies;

typedef struct Dispatch
{
	const Config *config;
	Replies replies;
	Failure *failure;
	Instant now;
	int64_t wall_ms; /* since 1970 */

	Topics topics;
	Pool pool;
	uint64_t sent; /* records, ever */
	uint64_t finished;
	Damage damage;

	/* The earliest record that is held for a person. With on_error = stop, nothing after it is
	 * sent. */
	HeldRecord *blocked;
	Verdict blocked_verdict;
	char blocked_reason[AVRO_MISFIT_SIZE]; /* holds its text */
	size_t skipped; /* records that were skipped in flight and are not back */

	Lookup lookup;
	Topic *asked[LOOKUP_MOST_TOPICS];
	Answer asking; /* `at` is 0 unless a lookup runs */
	Instant asked_at;
	uint64_t lookups;
	bool lookup_has_client;
	Instant unreachable_at; /* when a lookup last had no answer */
	size_t obstructed_topics;
	Creator creator;
	Serializer serializer;

	Instant sweep_at;
} Dispatch;

#endif
