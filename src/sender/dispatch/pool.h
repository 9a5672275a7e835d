/*
 * The producers, by the records that they take.
 *
 * A producer that sends batches must stop at its first failure, or a later batch could pass the
 * failed one. Replacing it costs every topic that uses it a new connection. So with at_least_once
 * there are up to four, and the last two exist only while they are used:
 *
 *   role       takes                                                    after a failure
 *   main       batches for healthy topics                               is replaced
 *   further    the same, for topics beyond the first hundred or so      is replaced
 *   troubled   batches for topics that failed in the last ten minutes   is replaced
 *   isolated   suspect records, one at a time for each partition        goes on
 *
 * The brokers' figures come from the main producer's statistics. For those, librdkafka keeps 30 kB
 * of histograms for each topic, and describes each partition once a second. So the further producer
 * has none. librdkafka also walks all of a producer's partitions before each request, which two
 * producers halve.
 *
 * Invariant: a producer that sends batches is given no more records once one of them has failed.
 *
 * For example, topic A refuses a record every second, and B is healthy. A's first refusal retires
 * the main producer, so B waits for a new connection. From then on A's batches go through the
 * troubled producer, and its suspects through the isolated one. B is not interrupted again.
 *
 * With exactly_once there is one producer for all. Only sender/dispatch/transactions.h replaces it,
 * since its successor must take the transactional id.
 *
 * A producer that is *retired* takes no more, and is closed once all its records are reported.
 */
#ifndef PGLSN_SENDER_DISPATCH_POOL_H
#define PGLSN_SENDER_DISPATCH_POOL_H

#include "common/chain.h"
#include "sender/kafka/producer.h"

typedef enum Role
{
	ROLE_MAIN,
	ROLE_FURTHER,
	ROLE_TROUBLED, /* batches for topics that have had trouble */
	ROLE_ISOLATED  /* records that travel alone because they may fail */
} Role;

#define ROLE_COUNT 4

/*
 * When a topic is deleted, librdkafka can lose track of its records, so that not even a purge
 * returns them. Only a new sender can send those again, so this one fails after so long.
 */
#define POOL_RETURN_US SECONDS(5)
#define POOL_NOT_RETURNED "records that were withdrawn from it have not come back"

typedef struct PoolMember
{
	ChainLink link;
	Producer *producer;
	Role role;
	uint64_t generation; /* no two share one */
	uint64_t epoch; /* likewise, but it changes when a broker may have forgotten the producer */
	size_t in_flight;
	size_t handles;
	size_t forgotten; /* of those, the ones for topics that the sender has let go */
	bool wants_hurry;
	Instant used_at;
	Instant busy_at;  /* when it was last asked for a handle, as for each batch */
	Instant empty_at; /* when it was last seen with nothing in flight */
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
		int failures; /* in a row, that no record or topic explains */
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

/*
 * The member for a role, which is opened if need be. NULL until it is open, and during a back-off.
 */
extern PoolMember *pool_member(Pool *pool, Role role, Instant now);

/* The role for the batches of a healthy topic, which has these handles, one for each role. */
extern Role pool_healthy_role(const Pool *pool, const Handle *handles);

/* The main producer, open or not, or NULL during a back-off. */
extern Producer *pool_main(const Pool *pool);

/*
 * A producer that can reach no broker, or NULL. `unreachable_at` is when a lookup last had no
 * answer.
 */
extern Producer *pool_find_outage(const Pool *pool, Instant unreachable_at, Instant now);

/* Fills in the handle, unless it is good. False if the topic must wait for another member. */
extern bool pool_get_handle(Pool *pool, PoolMember *member, Handle *handle, const char *topic,
							Instant now);

/*
 * Retires a member and withdraws its records. If a record or a topic explains the failure, the next
 * member opens at once. Otherwise the cause may be Kafka itself, and it opens after a back-off.
 */
extern void pool_give_up(Pool *pool, PoolMember *member, bool is_explained, Instant now);

/* With transactions: closes the one producer, which has nothing in flight. */
extern void pool_discard_main(Pool *pool);

extern void pool_note_delivery(Pool *pool, const PoolMember *member);

/* For a topic that the sender forgets, which has these handles, one for each role. */
extern void pool_forget_handles(Pool *pool, const Handle *handles);

/*
 * Whether most of a member's handles are for topics that the sender has forgotten. Only closing the
 * producer frees a handle's memory.
 */
extern bool pool_is_worn(const PoolMember *member);

/* Retires those that have failed, are worn or idle, and closes the retired that are done. */
extern void pool_tend(Pool *pool, Instant now);

/* Ends a turn of the loop: each member that wants_hurry sends now, without its linger. */
extern void pool_end_turn(Pool *pool);

#endif
