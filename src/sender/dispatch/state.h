/*
 * The state that the parts of the dispatcher share, and the ways in which a record leaves it.
 */
#ifndef PGLSN_SENDER_DISPATCH_STATE_H
#define PGLSN_SENDER_DISPATCH_STATE_H

#include "sender/kafka/admin.h"
#include "sender/registry/avro_work.h"
#include "sender/registry/registry.h"
#include "sender/dispatch/replies.h"
#include "sender/dispatch/topics.h"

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

	bool asking;
	AdminRequest request;
	bool paid_now[ADMIN_MOST_TOPICS]; /* and not for an earlier request */
	int at_stake;					  /* how many of those there are, until the answer */
	uint64_t before_sequence;
	Instant answered_at;
	Instant failed_at;
} Creator;

#define MOST_SCHEMA_REQUESTS 8

/* See sender/dispatch/serializer.h. */
typedef struct Framer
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
} Framer;

typedef struct Dispatch
{
	const Config *config;
	Replies *replies;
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
	Framer framer;

	Instant sweep_at;
} Dispatch;

/* Each of these takes an admitted record that is not in flight. */
extern void dispatch_deliver(Dispatch *dispatch, HeldRecord *record);
extern void dispatch_drop(Dispatch *dispatch, HeldRecord *record); /* without a word */
extern void dispatch_reject_skipped(Dispatch *dispatch, HeldRecord *record);

/* Rejects it, or holds it for a person and returns false. */
extern bool dispatch_reject_or_hold(Dispatch *dispatch, HeldRecord *record, Verdict verdict);

/* Keeps the topic off the main producer for a while. */
extern void dispatch_note_trouble(Dispatch *dispatch, Topic *topic);

/* Has a member take no more, and bring its records back. With transactions, that is an abort. */
extern void dispatch_give_up(Dispatch *dispatch, PoolMember *member, bool explained);

/* The same for each member that has records of the topic in flight. */
extern void dispatch_recall(Dispatch *dispatch, const Topic *topic);

static inline bool
dispatch_is_troubled(const Dispatch *dispatch, const Topic *topic)
{
	return dispatch->now < topic->troubled_until;
}

#endif
