/*
 * Opens producers when they are first needed, and sees retired ones to their end. Opening and
 * closing happen on other threads, so nothing here waits.
 */
#include <stdio.h>

#include "common/backoff.h"
#include "sender/dispatch/pool.h"
#include "sender/memory.h"

#define MOST_BACKOFF_MS 10000
#define IDLE_US SECONDS(60)
#define SPARE_HANDLES 32

/* The main producer takes one in so many of Config.most_topics. */
#define MAIN_SHARE 16

/*
 * A retired producer waits this long for the answers to requests that are on the wire. A record
 * without an answer is sent again, and may then be in Kafka twice.
 */
#define DRAIN_US SECONDS(10)

/* A batch that fails after a withdrawal is queued again, so withdrawing is repeated. */
#define WITHDRAW_US MILLISECONDS(10)

/*
 * A producer that is full of handles is replaced only while there are no more members than this.
 * Retired ones keep their handles until their records are answered.
 */
#define MOST_MEMBERS_TO_RENEW 6

void
pool_init(Pool *pool, const Config *config, Failure *failure)
{
	*pool = (Pool){.config = config, .failure = failure};
}

static PoolMember *
open_member(Pool *pool, Role role)
{
	static const ProducerKind kinds[ROLE_COUNT] = {[ROLE_MAIN] = PRODUCER_WATCHED,
												   [ROLE_FURTHER] = PRODUCER_GAPLESS,
												   [ROLE_TROUBLED] = PRODUCER_GAPLESS,
												   [ROLE_ISOLATED] = PRODUCER_PLAIN};
	PoolMember *member = memory_zeroed(1, sizeof(PoolMember));

	member->producer = producer_open(
		pool->config, pool_is_transactional(pool) ? PRODUCER_TRANSACTIONAL : kinds[role]);
	member->role = role;
	member->generation = member->epoch = ++pool->generations;
	chain_append(&pool->members, &member->link);
	return member;
}

PoolMember *
pool_member(Pool *pool, Role role, Instant now)
{
	PoolMember *member;

	if (pool_is_transactional(pool))
		role = ROLE_MAIN;
	if (!pool->roles[role].member && now >= pool->roles[role].reopen_at)
		pool->roles[role].member = open_member(pool, role);
	if (!(member = pool->roles[role].member))
		return NULL;
	member->used_at = now;
	return producer_is_open(member->producer, pool->failure) ? member : NULL;
}

static bool
has_its_share(const Pool *pool, const PoolMember *member)
{
	return member->handles > pool->config->most_topics / MAIN_SHARE;
}

Role
pool_healthy_role(const Pool *pool, const Handle *handles)
{
	const PoolMember *first = pool->roles[ROLE_MAIN].member;
	const PoolMember *further = pool->roles[ROLE_FURTHER].member;

	/* While the main producer backs off, the topics that can go on without it do. */
	if (!first)
		return further && further->generation == handles[ROLE_FURTHER].generation ? ROLE_FURTHER
																				  : ROLE_MAIN;
	return first->generation != handles[ROLE_MAIN].generation && has_its_share(pool, first)
			   ? ROLE_FURTHER
			   : ROLE_MAIN;
}

Producer *
pool_main(const Pool *pool)
{
	const PoolMember *member = pool->roles[ROLE_MAIN].member;

	return member ? member->producer : NULL;
}

/*
 * An idle main producer does not notice brokers that fall silent or refuse new logins, so the
 * others are asked too. Having no statistics, they learn that an outage is over only from a
 * delivery. So their word counts only if a lookup has failed as well while their records waited.
 */
Producer *
pool_find_outage(const Pool *pool, Instant unreachable_at, Instant now)
{
	for (Role role = ROLE_MAIN; role < ROLE_COUNT; role++)
	{
		const PoolMember *member = pool->roles[role].member;

		if (member &&
			(role == ROLE_MAIN || (member->in_flight > 0 && unreachable_at > member->empty_at)) &&
			producer_outage_hint(member->producer, now))
			return member->producer;
	}
	return NULL;
}

static void
retire(Pool *pool, PoolMember *member, Instant now)
{
	assert(!pool_is_transactional(pool) && pool->roles[member->role].member == member);
	pool->roles[member->role].member = NULL;
	member->retired_at = now;
}

bool
pool_get_handle(Pool *pool, PoolMember *member, Handle *handle, const char *topic, Instant now)
{
	member->busy_at = now;
	if (handle->generation == member->generation)
		return true;
	if (!pool_is_transactional(pool) && member->handles >= pool->config->most_topics)
	{
		if (pool->members.length <= MOST_MEMBERS_TO_RENEW)
			retire(pool, member, now);
		return false;
	}
	if (!(handle->topic = producer_topic(member->producer, topic, pool->failure)))
		return false;
	handle->generation = member->generation;
	member->handles++;
	return true;
}

void
pool_give_up(Pool *pool, PoolMember *member, bool is_explained, Instant now)
{
	int *failures = &pool->roles[member->role].failures;

	if (!member->withdrawing_since)
		member->withdrawing_since = now;

	/*
	 * The report that explains a failure can come after those of the records that were withdrawn
	 * with it, so it cancels a back-off that has begun.
	 */
	if (is_explained)
		pool->roles[member->role].reopen_at = *failures = 0;
	if (member->retired_at)
		return;
	retire(pool, member, now);
	if (!is_explained)
		pool->roles[member->role].reopen_at = now + backoff_us((*failures)++, MOST_BACKOFF_MS);
}

void
pool_note_delivery(Pool *pool, const PoolMember *member)
{
	if (member->retired_at)
		return;
	pool->roles[member->role].failures = 0;
	pool->last_failure[0] = '\0';
}

void
pool_forget_handles(Pool *pool, const Handle *handles)
{
	for (Role role = ROLE_MAIN; role < ROLE_COUNT; role++)
	{
		PoolMember *member = pool->roles[role].member;

		if (member && member->generation == handles[role].generation)
			member->forgotten++;
	}
}

bool
pool_is_worn(const PoolMember *member)
{
	return 2 * member->forgotten > member->handles + SPARE_HANDLES;
}

/*
 * Whether the main producer's topics have all gone quiet while others are busy. Its figures of the
 * brokers are then out of date, and a new one would get the busy topics.
 */
static bool
is_bypassed(const Pool *pool, const PoolMember *member, Instant now)
{
	const PoolMember *further = pool->roles[ROLE_FURTHER].member;

	return member->role == ROLE_MAIN && has_its_share(pool, member) && further &&
		   further->in_flight > 0 && now - member->busy_at > IDLE_US;
}

static void
tend_serving(Pool *pool, PoolMember *member, Instant now)
{
	const char *fatal = producer_fatal_error(member->producer);

	if (fatal)
	{
		/*
		 * The reports of records in flight will name the cause better, so leave a first failure to
		 * them.
		 */
		if (member->in_flight == 0 || pool->roles[member->role].failures > 0)
			POOL_NOTE_FAILURE(pool, PRODUCER_FAILED, fatal);
		pool_give_up(pool, member, false, now);
	}
	else if (pool_is_worn(member) || is_bypassed(pool, member, now) ||
			 (member->role > ROLE_FURTHER && member->in_flight == 0 &&
			  now - member->used_at > IDLE_US))
		retire(pool, member, now);
}

static void
close_member(Pool *pool, PoolMember *member)
{
	assert(member->in_flight == 0);
	chain_remove(&pool->members, &member->link);
	producer_close(member->producer);
	free(member);
	pool->closed++;
}

void
pool_discard_main(Pool *pool)
{
	close_member(pool, pool->roles[ROLE_MAIN].member);
	pool->roles[ROLE_MAIN].member = NULL;
}

static void
tend_retired(Pool *pool, PoolMember *member, Instant now)
{
	if (member->in_flight == 0)
		close_member(pool, member);
	else if (member->withdrawing_since &&
			 now - member->withdrawing_since > DRAIN_US + POOL_RETURN_US)
		FAILURE_SET(pool->failure, PRODUCER_FAILED, NULL, POOL_NOT_RETURNED);
	else if (member->withdrawing_since && now - member->withdrawn_at >= WITHDRAW_US)
	{
		producer_withdraw(member->producer, now - member->withdrawing_since > DRAIN_US);
		member->withdrawn_at = now;
	}
}

void
pool_tend(Pool *pool, Instant now)
{
	ChainLink *next;

	/*
	 * The main producer is kept open even when idle, since the brokers' state and figures come from
	 * it.
	 */
	pool_member(pool, ROLE_MAIN, now);
	for (ChainLink *link = pool->members.first; link && !pool_is_transactional(pool); link = next)
	{
		PoolMember *member = CHAIN_MEMBER(PoolMember, link, link);

		next = link->next;
		if (member->in_flight == 0)
			member->empty_at = now;
		if (!member->retired_at && producer_is_open(member->producer, pool->failure))
			tend_serving(pool, member, now);
		if (member->retired_at)
			tend_retired(pool, member, now);
	}
}

void
pool_end_turn(Pool *pool)
{
	for (ChainLink *link = pool->members.first; link; link = link->next)
	{
		PoolMember *member = CHAIN_MEMBER(PoolMember, link, link);

		if (member->wants_hurry)
			producer_hurry(member->producer);
		member->wants_hurry = false;
		producer_tidy(member->producer);
	}
}
