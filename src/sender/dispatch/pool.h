/*
 * The producers, by the records that they take.
 *
 * A gapless producer ends at its first failure, which costs everyone who uses it a new connection.
 * So a topic that has had trouble keeps off the main one for a while, and a record that is likely
 * to fail takes one that outlives it. With transactions there is one producer for all, and only
 * sender/dispatch/transactions.h replaces it, since its successor must take the transactional id.
 *
 * A producer that is retired takes no more, and is closed once all its records are reported.
 */
#ifndef PGLSN_SENDER_DISPATCH_POOL_H
#define PGLSN_SENDER_DISPATCH_POOL_H

#include "common/chain.h"
#include "sender/kafka/producer.h"

typedef enum Role
{
	ROLE_MAIN,
	ROLE_TROUBLED, /* batches for topics that have had trouble */
	ROLE_ISOLATED  /* records that travel alone because they may fail */
} Role;

#define ROLE_COUNT 3

typedef struct PoolMember
{
	ChainLink link;
	Producer *producer;
	Role role;
	uint64_t generation; /* no two share one */
	uint64_t epoch; /* likewise, but it changes when a broker may have forgotten the producer */
	size_t in_flight;
	size_t handles;
	bool wants_hurry;
	Instant used_at;
	Instant retired_at;
	Instant withdrawing_since; /* 0 while its records may still go out */
	Instant withdrawn_at;
} PoolMember;

/* A topic's handle, which is good for one member. */
typedef struct Handle
{
	uint64_t generation;
	ProducerTopic *topic;
} Handle;

typedef struct Pool
{
	const Config *config;
	Failure *failure;
	Chain members;
	uint64_t generations;
	uint64_t closed;
	struct
	{
		PoolMember *member;
		int failures; /* in a row, with no record to blame */
		Instant reopen_at;
	} roles[ROLE_COUNT];
	char last_failure[600]; /* until a record is delivered */
	ProblemCode last_failure_code;
} Pool;

/* The arguments after the code's name are those of its message. */
#define POOL_NOTE_FAILURE(pool, name, ...)                                                         \
	((pool)->last_failure_code = PROBLEM_##name,                                                   \
	 snprintf((pool)->last_failure, sizeof((pool)->last_failure), problem_format_##name,           \
			  __VA_ARGS__))

extern void pool_init(Pool *pool, const Config *config, Failure *failure);

static inline bool
pool_is_transactional(const Pool *pool)
{
	return pool->config->mode == MODE_EXACTLY_ONCE;
}

/* NULL while it is being opened, or waits out a back-off. */
extern PoolMember *pool_member(Pool *pool, Role role, Instant now);

/* The main producer, open or not, or NULL during a back-off. */
extern Producer *pool_main(const Pool *pool);

/* Fills in the handle, unless it is good. False if the topic must wait for another member. */
extern bool pool_get_handle(Pool *pool, PoolMember *member, Handle *handle, const char *topic,
							Instant now);

/* Retires a member and withdraws its records. Unless one of them is `is_explained`, it backs off.
 */
extern void pool_give_up(Pool *pool, PoolMember *member, bool is_explained, Instant now);

/* With transactions: closes the one producer, which has nothing in flight. */
extern void pool_discard_main(Pool *pool);

extern void pool_note_delivery(Pool *pool, const PoolMember *member);

/* Whether most of a member's handles are for topics that are not among the `known` any more. */
extern bool pool_is_worn(const PoolMember *member, size_t known);

/* Retires those that have failed, are worn or idle, and closes the retired that are done. */
extern void pool_tend(Pool *pool, size_t known_topics, Instant now);

/* Has what was sent leave now, from each member that wants_hurry, and then tidies up. */
extern void pool_end_turn(Pool *pool);

#endif
