/*
 * The state that all files of sender/dispatch/ work on. sender/dispatch/dispatcher.h says which of
 * them does what.
 */
#ifndef PGLSN_SENDER_DISPATCH_STATE_H
#define PGLSN_SENDER_DISPATCH_STATE_H

#include "sender/dispatch/topics.h"
#include "sender/kafka/admin.h"
#include "sender/registry/avro_work.h"
#include "sender/registry/registry.h"

/* Whether the open Kafka transaction must be aborted, and whether the reason is known. */
typedef enum Damage
{
	DAMAGE_NONE,
	DAMAGE_UNEXPLAINED,
	DAMAGE_EXPLAINED /* a record or a topic is the cause */
} Damage;

/* See sender/dispatch/creation.h. */
typedef struct Creator
{
	Allowance allowance;
	size_t limited_topics; /* that wait for the allowance, as of the last sweep */

	AdminRequest request;
	bool paid_now[ADMIN_MOST_TOPICS]; /* paid for by this request, and not by an earlier one */
	int at_stake;					  /* how many are paid_now, and so may yet be repaid */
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
	int64_t turn_steps; /* of encoding, in that turn */
	int asking;

	struct
	{
		Topic *topic; /* NULL if this one is free */
		Subject *subject;
		uint64_t before_sequence;
		SchemaRequest request;
	} requests[MOST_SCHEMA_REQUESTS];
} Serializer;

/* See sender/dispatch/watch.h. */
typedef struct Watch
{
	void *tree;
	Chain topics;	   /* in the order in which a look considers them */
	size_t partitions; /* of all of them */
	Instant look_at;   /* no topic is due before this */
	Lookup lookup;
	uint64_t looks; /* that have begun */
	bool has_client;
} Watch;

#define REPLIES_MOST_TICKETS 4096

typedef struct Replies
{
	ByteQueue out;
	uint32_t busy_partitions; /* at the last delivery */
	size_t ticket_count;
	uint32_t tickets[REPLIES_MOST_TICKETS]; /* delivered, in network order, and not in `out` yet */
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
	uint64_t sent; /* records handed to a producer, ever */
	uint64_t finished;
	Damage damage;

	/*
	 * The earliest record that is held for a person. With on_error = stop, nothing after it is
	 * sent.
	 */
	HeldRecord *blocked;
	Verdict blocked_verdict;
	char blocked_reason[AVRO_MISFIT_SIZE]; /* holds the text of blocked_verdict */
	size_t skipped; /* records that were skipped in flight and are not back */

	Lookup lookup;
	Topic *asked[LOOKUP_MOST_TOPICS];
	Answer asking; /* of the lookup that runs, or ran last */
	Instant asked_at;
	uint64_t lookups;
	bool lookup_has_client;
	Instant unreachable_at; /* when a lookup last had no answer */
	size_t obstructed_topics;
	Creator creator;
	Serializer serializer;
	Watch watch;

	Instant sweep_at;
} Dispatch;

#endif
