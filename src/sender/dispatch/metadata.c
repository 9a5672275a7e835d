/*
 * One lookup is under way at a time, through sender/kafka/lookup.h, for up to 200 topics. A lookup
 * of no topics closes the client when it has been idle.
 */
#include "sender/dispatch/creation.h"
#include "sender/dispatch/metadata.h"
#include "sender/dispatch/recovery.h"
#include "sender/dispatch/replies.h"
#include "sender/memory.h"

/*
 * A topic that a broker creates on demand is there in a moment, so at first it is asked for often.
 */
#define EARLY_US SECONDS(2)
#define EARLY_RETRY_US MILLISECONDS(20)
#define RETRY_US MILLISECONDS(250)

/* However many topics are missing, no more than this many are asked about again in a second. */
#define RETRIES_PER_SECOND 200

#define SILENCE_US SECONDS(1)
#define ANSWER_VALID_US SECONDS(3)
#define AFTER_FAILURE_US MILLISECONDS(100)
#define CLIENT_IDLE_US SECONDS(5)
#define BATCH_HEADER_BYTES 128

static Instant
deadline_of(const Dispatch *dispatch, const Topic *topic)
{
	int64_t timeout = dispatch->config->missing_topic_timeout_us;

	return topic->finding == FOUND_INVALID				  ? topic->obstacle_since
		   : topic->state == TOPIC_MISSING && timeout > 0 ? topic->obstacle_since + timeout
														  : INT64_MAX;
}

/*
 * The verdict on the topic's records that have no partition, by the last answer. CAUSE_NONE if they
 * should go on waiting.
 */
static Verdict
verdict_on_unplaced(const Dispatch *dispatch, const Topic *topic)
{
	if (topic->state == TOPIC_READY)
		return (Verdict){CAUSE_NO_PARTITION, LIMIT_UNKNOWN, NULL_BYTES};
	if (topic->finding == FOUND_INVALID)
		return (Verdict){CAUSE_REJECTED, LIMIT_UNKNOWN, bytes_of("Broker: Invalid topic")};
	return (Verdict){topic->finding == FOUND_MISSING &&
							 topic->answer.at >= deadline_of(dispatch, topic)
						 ? CAUSE_NO_TOPIC
						 : CAUSE_NONE,
					 LIMIT_UNKNOWN, NULL_BYTES};
}

static void
reject_or_hold_unplaced(Dispatch *dispatch, Topic *topic)
{
	Verdict verdict = verdict_on_unplaced(dispatch, topic);
	HeldRecord *record;

	while (verdict.cause && (record = topic_first_unplaced(topic)))
	{
		if (!answer_holds_for(&topic->answer, record, dispatch->now))
		{
			topics_want_lookup(&dispatch->topics, topic);
			break;
		}
		topic->reprieved = verdict.cause == CAUSE_NO_TOPIC &&
						   !creation_has_failed(dispatch, record, &verdict.reason);
		if (topic->reprieved || !replies_reject_or_hold(dispatch, record, verdict))
			break;
	}
}

void
metadata_note_record(Dispatch *dispatch, const HeldRecord *record, bool admitted)
{
	Topic *topic = record->topic;

	if (admitted && !record->partition && topic->unplaced.length == 1)
		reject_or_hold_unplaced(dispatch, topic);
	else if (!admitted && topic->retry_at <= dispatch->now &&
			 (topic->state == TOPIC_UNKNOWN ||
			  dispatch->now - topic->answer.at > dispatch->config->refresh_us))
		topics_want_lookup(&dispatch->topics, topic);
}

/*
 * Whether the partition's records have been in flight for so long that a lookup is called for. In a
 * transaction that is soon: if the topic was deleted, librdkafka retries adding the partition and
 * reports nothing until the transaction times out.
 */
static bool
is_overdue(const Dispatch *dispatch, const Partition *partition)
{
	if (pool_is_transactional(&dispatch->pool))
		return partition->in_flight > 0 && dispatch->now - partition->moved_at > SILENCE_US;
	return recovery_is_overdue(dispatch, partition);
}

static bool
has_overdue_partition(const Dispatch *dispatch, const Topic *topic)
{
	for (int32_t i = 0; topic->in_flight > 0 && i < topic->partition_count; i++)
		if (topic->partitions[i] && is_overdue(dispatch, topic->partitions[i]))
			return true;
	return false;
}

static bool
is_due(const Dispatch *dispatch, const Topic *topic)
{
	int64_t age = dispatch->now - topic->answer.at;
	Instant deadline = deadline_of(dispatch, topic);
	bool is_early = dispatch->now - topic->obstacle_since < EARLY_US;
	Bytes reason;

	if (topic->state == TOPIC_UNKNOWN)
		return topic->retry_at <= dispatch->now && topic->in_flight == 0;
	if (topic->state == TOPIC_READY)
		return topic->awaits_limits || (age > RETRY_US && (topic->unplaced.length > 0 ||
														   has_overdue_partition(dispatch, topic)));
	if (topic_first_unplaced(topic) && topic->answer.at < deadline && deadline <= dispatch->now)
		return true;
	if (topic->reprieved && topic_first_unplaced(topic) &&
		creation_has_failed(dispatch, topic_first_unplaced(topic), &reason))
		return true;
	return age > MAX(is_early ? EARLY_RETRY_US : RETRY_US,
					 SECONDS(dispatch->obstructed_topics) / RETRIES_PER_SECOND);
}

void
metadata_review(Dispatch *dispatch, Topic *topic)
{
	if (is_due(dispatch, topic))
		topics_want_lookup(&dispatch->topics, topic);
}

static void
take_limits(Dispatch *dispatch, Topic *topic, TopicLimits limits)
{
	if (limits.batch_bytes != topic->limits.batch_bytes && limits.batch_bytes != LIMIT_UNKNOWN &&
		topic->refusals & 1U << OUTCOME_TOO_LARGE)
		topic->batch_bytes = (size_t) MAX(limits.batch_bytes - BATCH_HEADER_BYTES, 1);
	topic->limits = limits;
	topic->limits_answer = topic->answer;
	topic->awaits_limits = false;
}

static void
review_partitions(Dispatch *dispatch, Topic *topic, const bool *has_leader)
{
	for (int32_t i = 0; i < topic->partition_count; i++)
	{
		Partition *partition = topic->partitions[i];

		if (!partition)
			continue;
		if (!has_leader[i])
			partition->moved_at = dispatch->now;
		else if (recovery_is_overdue(dispatch, partition))
			recovery_note_stall(dispatch, partition);
		recovery_review_suspects(dispatch, partition);
		topics_wake(&dispatch->topics, partition);
	}
}

static TopicState
state_for(const Topic *topic, const LookupTopic *found)
{
	if (found->finding == FOUND_TOPIC)
		return topic->state == TOPIC_READY && found->partition_count >= topic->partition_count
				   ? TOPIC_READY
				   : TOPIC_UNKNOWN;
	if (topic->held == 0 || (found->finding == FOUND_NOTHING_SURE && topic->state == TOPIC_READY))
		return TOPIC_UNKNOWN;
	return found->finding == FOUND_DENIED ? TOPIC_DENIED : TOPIC_MISSING;
}

static void
take_answer(Dispatch *dispatch, Topic *topic, const LookupTopic *found)
{
	TopicState state = state_for(topic, found);

	if (state != topic->state && state != TOPIC_UNKNOWN)
		topic->obstacle_since = dispatch->now;
	topic->state = state;
	topic->finding = found->finding;
	topic->answer = dispatch->asking;
	topic->reprieved = false;
	if (found->finding == FOUND_TOPIC)
		creation_note_found(topic);
	if (state != TOPIC_READY)
	{
		/*
		 * The topic may come back with another number of partitions, so all its records are placed
		 * anew. Those in flight must return first, and until then this answer rejects none.
		 */
		recovery_recall(dispatch, topic);
		if (topic->in_flight > 0)
		{
			topic->answer.before_sequence = 0;
			return;
		}
		topics_unplace(&dispatch->topics, topic);
	}
	if (found->finding == FOUND_TOPIC)
	{
		if (found->wants_limits)
			take_limits(dispatch, topic, found->limits);
		topics_set_partitions(&dispatch->topics, topic, found->partition_count);
		review_partitions(dispatch, topic, found->has_leader);
	}
	else
		topic->write_denied = false;
	reject_or_hold_unplaced(dispatch, topic);
}

static void
end_lookup(Dispatch *dispatch)
{
	Lookup *lookup = &dispatch->lookup;

	dispatch->asking.valid_until = dispatch->now + ANSWER_VALID_US;
	failure_take(dispatch->failure, &lookup->failure);
	if (!(dispatch->lookup_has_client = lookup->answered) && lookup->count > 0)
		dispatch->unreachable_at = dispatch->now;
	for (int i = 0; i < lookup->count; i++)
	{
		Topic *topic = dispatch->asked[i];

		topic->being_asked = false;
		if (lookup->answered)
			take_answer(dispatch, topic, &lookup->topics[i]);
		free(lookup->topics[i].has_leader);
		if (topic->held > 0)
			metadata_review(dispatch, topic);
	}
	dispatch->asked_at = dispatch->now;
	dispatch->lookups++;
}

/*
 * Takes topics from both ends of the queue, so that a flood does not hold up one that comes after
 * it.
 */
static void
start_lookup(Dispatch *dispatch)
{
	Chain *waiting = &dispatch->topics.to_look_up;
	Lookup *lookup = &dispatch->lookup;

	for (lookup->count = 0; waiting->first && lookup->count < LOOKUP_MOST_TOPICS; lookup->count++)
	{
		Topic *topic =
			CHAIN_MEMBER(Topic, lookup_link, lookup->count % 2 ? waiting->first : waiting->last);
		LookupTopic *question = &lookup->topics[lookup->count];

		chain_remove(waiting, &topic->lookup_link);
		topic->being_asked = true;
		dispatch->asked[lookup->count] = topic;
		*question = (LookupTopic){.wants_limits = topic->awaits_limits, .limits = NO_TOPIC_LIMITS};
		strcpy(question->name, topic->name);
	}
	lookup->answered = false;
	dispatch->asking =
		(Answer){.at = dispatch->now, .before_sequence = dispatch->topics.next_sequence};
	lookup_start(dispatch->config, lookup);
}

void
metadata_work(Dispatch *dispatch)
{
	if (async_call_ends(&dispatch->lookup.call))
		end_lookup(dispatch);
	if (dispatch->lookup.call.started || failure_is_set(dispatch->failure))
		return;
	if (dispatch->topics.to_look_up.first
			? dispatch->now - dispatch->unreachable_at >= AFTER_FAILURE_US
			: dispatch->lookup_has_client &&
				  dispatch->now - dispatch->asked_at >
					  (dispatch->topics.busy.first ? CLIENT_IDLE_US : CLIENT_IDLE_US / 5))
		start_lookup(dispatch);
}
