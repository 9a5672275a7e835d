/*
 * This is the sender's hot path. For a topic that has never refused a record, next_record() returns
 * at once, and all else is decided once for each batch.
 */
#include "sender/dispatch/batches.h"
#include "sender/dispatch/classify_failure.h"
#include "sender/dispatch/recovery.h"
#include "sender/dispatch/replies.h"
#include "sender/memory.h"

/*
 * For how long after a delivery a broker is trusted to know the producer. Brokers forget much
 * later.
 */
#define TRUST_US SECONDS(60)
#define HELD_RETRY_US SECONDS(5)

#define MOST_IN_TURN 32
#define TURN_US MILLISECONDS(50)
#define MOST_PASSES 3
#define SHORT_LINGER_US MILLISECONDS(2)

static bool
is_free_to_send(const Dispatch *dispatch, const Partition *partition)
{
	const HeldRecord *record = partition->unsent;

	return record && !partition->setback.outcome && dispatch->damage == DAMAGE_NONE &&
		   partition->topic->state == TOPIC_READY && !partition->topic->awaits_limits &&
		   partition->retry_at <= dispatch->now &&
		   !(dispatch->blocked && record->sequence > dispatch->blocked->sequence &&
			 (dispatch->config->hold_rejected || pool_is_transactional(&dispatch->pool)));
}

static void
reject_or_hold(Dispatch *dispatch, Partition *partition, Verdict verdict)
{
	/* A record that is held is tried again, since someone may raise the topic's limit. */
	if (!replies_reject_or_hold(dispatch, partition->unsent, verdict))
		partition->retry_at = dispatch->now + HELD_RETRY_US;
}

/*
 * Rejects or holds the records at the front of the queue that are known to be undeliverable.
 * Returns the next record to send, or NULL.
 */
static HeldRecord *
next_record(Dispatch *dispatch, Partition *partition)
{
	Topic *topic = partition->topic;

	while (is_free_to_send(dispatch, partition))
	{
		HeldRecord *record = partition->unsent;
		Verdict verdict;

		if (!topic->refusals)
			return record;
		if (record->refusal)
			verdict = recovery_judge(dispatch, record);
		else if (!(verdict = classify_failure_predict(record, dispatch->config, dispatch->wall_ms))
					  .cause)
			return record;
		else if (!answer_holds_for(&topic->limits_answer, record, dispatch->now))
		{
			topics_want_limits(&dispatch->topics, topic);
			break;
		}
		else
			recovery_review_suspects(dispatch, partition);
		reject_or_hold(dispatch, partition, verdict);
	}
	return NULL;
}

static bool
send_record(Dispatch *dispatch, PoolMember *member, ProducerTopic *handle, HeldRecord *record)
{
	Partition *partition = record->partition;
	HeldRecord *next = RECORD_OF(record->link.next);

	assert(record == partition->unsent && !record->in_flight && !record->unserialized);
	assert(!member->retired_at && dispatch->damage == DAMAGE_NONE);
	assert(partition->in_flight == 0 || (partition->via == member && !partition->alone));
	if (next)
	{
		__builtin_prefetch(next->message.key.data);
		record_prefetch(RECORD_OF(next->link.next));
	}
	if (!record->own_timestamp)
	{
		record->restamped = record->commit_time_ms <= record->topic->restamp_through;
		record->message.timestamp_ms =
			record->restamped ? dispatch->wall_ms : record->commit_time_ms;
	}
	if (!producer_send(member->producer, handle, &record->message))
		return false;
	if (partition->in_flight++ == 0)
	{
		partition->moved_at = partition->turn_began = dispatch->now;
		chain_append(&dispatch->topics.in_turn, &partition->turn_link);
	}
	partition->via = member;
	partition->unsent = next;
	record->in_flight = true;
	record->topic->in_flight++;
	member->in_flight++;
	dispatch->topics.in_flight++;
	dispatch->sent++;
	return true;
}

typedef enum BatchEnd
{
	BATCH_DONE,	  /* the partition is woken when it can go on */
	BATCH_AGAIN,  /* it may go on at once */
	BATCH_STARVED /* it waits for a producer, so it stays runnable */
} BatchEnd;

static BatchEnd
on_refusal_to_take(Dispatch *dispatch, PoolMember *member, HeldRecord *record)
{
	Partition *partition = record->partition;

	if (record->message.outcome == OUTCOME_QUEUE_FULL)
		return BATCH_STARVED;
	if (record->message.outcome == OUTCOME_OVER_LIMIT)
	{
		reject_or_hold(
			dispatch, partition,
			(Verdict){CAUSE_OVER_LIMIT, (int64_t) dispatch->config->most_record_bytes, NULL_BYTES});
		return BATCH_AGAIN;
	}
	recovery_take_refusal(dispatch, member, record);
	return BATCH_DONE;
}

static size_t
batch_bytes_of(const Dispatch *dispatch, const Topic *topic)
{
	return MIN(dispatch->config->batch_bytes, topic->batch_bytes ? topic->batch_bytes : SIZE_MAX);
}

/* Hands over the partition's first unsent record, and as many more as make a batch with it. */
static BatchEnd
hand_over(Dispatch *dispatch, PoolMember *member, Partition *partition, bool backlog)
{
	Topic *topic = partition->topic;
	Handle *handle = &topic->handles[member->role];
	size_t room = batch_bytes_of(dispatch, topic);
	HeldRecord *record = partition->unsent;
	uint32_t left = partition->alone ? 1 : partition->window;

	if (!pool_get_handle(&dispatch->pool, member, handle, topic->name, dispatch->now))
		return BATCH_STARVED;
	do
	{
		room -= MIN(record_most_bytes(&record->message), room);
		if (!send_record(dispatch, member, handle->topic, record))
		{
			member->wants_hurry = true;
			return on_refusal_to_take(dispatch, member, record);
		}
	} while (--left > 0 && (record = next_record(dispatch, partition)) &&
			 record_most_bytes(&record->message) <= room && !classify_failure_is_likely(record));
	partition->is_behind = partition->unsent && left > 0;
	member->wants_hurry |= !backlog || partition->unsent;
	return BATCH_AGAIN;
}

static bool
is_in_scope(const Dispatch *dispatch, Scope scope, const Topic *topic)
{
	return scope == SCOPE_ALL || (dispatch->topics.in_flight == topic->in_flight &&
								  (scope != SCOPE_OBSTRUCTED || topic_is_obstructed(topic)));
}

static BatchEnd
send_batch(Dispatch *dispatch, Partition *partition, Scope scope, bool backlog)
{
	const Topic *topic = partition->topic;
	bool is_narrow = partition->window != WINDOW_UNLIMITED || topic->batch_bytes;
	HeldRecord *record = next_record(dispatch, partition);
	bool isolated, alone;
	PoolMember *member;

	if (!record || (partition->in_flight > 0 &&
					(partition->alone || is_narrow || partition->in_flight >= MOST_IN_FLIGHT)))
		return BATCH_DONE;
	if (scope == SCOPE_SUSPECTS && partition->suspects == 0 && !classify_failure_is_likely(record))
	{
		replies_drop(dispatch, record);
		return BATCH_AGAIN;
	}
	if (!is_in_scope(dispatch, scope, topic))
		return BATCH_STARVED;
	alone = record_most_bytes(&record->message) > batch_bytes_of(dispatch, topic);
	isolated = partition->window == 1 || (alone && topic->batch_bytes) ||
			   classify_failure_is_likely(record);
	member = pool_member(&dispatch->pool,
						 isolated ? ROLE_ISOLATED
						 : dispatch->now < topic->troubled_until
							 ? ROLE_TROUBLED
							 : pool_healthy_role(&dispatch->pool, topic->handles),
						 dispatch->now);
	if (!member)
		return BATCH_STARVED;
	alone |= isolated || partition->known_to != member->epoch ||
			 dispatch->now - partition->delivered_at > TRUST_US;
	if (partition->in_flight > 0 && (alone || partition->via != member))
		return BATCH_DONE;
	partition->alone = alone;
	return hand_over(dispatch, member, partition, backlog);
}

/*
 * A batch spends linger.ms of its turn before it leaves. So a longer linger needs more turns, or a
 * record would wait for it once for each 32 partitions that are served before its own.
 */
static size_t
count_turns(const Config *config)
{
	return MOST_IN_TURN * (size_t) MAX(config->linger_us / SHORT_LINGER_US, 1);
}

/*
 * Whether a partition with few records leaves its turn to those behind it, and gathers more. That
 * takes the fewest requests for a window if the records, times the rounds that they have waited,
 * are about the same for each batch. With even traffic, a partition has twice the average.
 */
static bool
lets_turn_pass(const Topics *topics, Partition *partition)
{
	if (topics->in_turn.length > 0 && topics->runnable.length > MOST_IN_TURN &&
		!partition->is_behind && partition->passes < MOST_PASSES &&
		partition->records.length * (partition->passes + 1) * topics->busy_partitions <
			topics->admitted * 3 / 2)
	{
		partition->passes++;
		return true;
	}
	partition->passes = 0;
	return false;
}

void
batches_send(Dispatch *dispatch, Scope scope, Pace pace)
{
	const Chain *runnable = &dispatch->topics.runnable;
	const Chain *in_turn = &dispatch->topics.in_turn;
	size_t most_in_turn = pace == PACE_ALL_AT_ONCE ? SIZE_MAX : count_turns(dispatch->config);
	bool backlog = pace != PACE_PROMPT;
	Partition *partition;

	while ((partition = CHAIN_MEMBER(Partition, turn_link, in_turn->first)) &&
		   dispatch->now - partition->turn_began >= TURN_US)
		topics_end_turn(&dispatch->topics, partition);
	for (size_t left = runnable->length; left > 0 && in_turn->length < most_in_turn; left--)
	{
		BatchEnd end;

		partition = topics_take_runnable(&dispatch->topics);
		if (pace == PACE_BACKLOG && lets_turn_pass(&dispatch->topics, partition))
		{
			topics_wake(&dispatch->topics, partition);
			continue;
		}
		while ((end = send_batch(dispatch, partition, scope, backlog)) == BATCH_AGAIN)
			continue;
		if (end == BATCH_STARVED)
		{
			partition->is_behind = false;
			topics_wake(&dispatch->topics, partition);
		}
	}
}
