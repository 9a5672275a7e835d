/*
 * Reports of failure gather in the partition's Setback until its last record in flight is back.
 * recover() then acts once, on the most telling of them.
 */
#include <stdio.h>

#include "common/backoff.h"
#include "sender/dispatch/classify_failure.h"
#include "sender/dispatch/recovery.h"
#include "sender/dispatch/replies.h"
#include "sender/dispatch/watch.h"
#include "sender/memory.h"

/*
 * A refused batch costs about as much as sending this many records singly, so a smaller one is not
 * narrowed by steps.
 */
#define FEW_RECORDS 32
#define NARROWING 8
#define WIDENING 4

#define MOST_BACKOFF_MS 3000
#define LIMITS_VALID_US SECONDS(3)
#define STALL_US SECONDS(5)
#define MOST_STALL_DOUBLINGS 4

void
recovery_give_up(Dispatch *dispatch, PoolMember *member, bool explained)
{
	if (pool_is_transactional(&dispatch->pool))
		dispatch->damage = MAX(dispatch->damage, explained ? DAMAGE_EXPLAINED : DAMAGE_UNEXPLAINED);
	else
		pool_give_up(&dispatch->pool, member, explained, dispatch->now);
}

void
recovery_recall(Dispatch *dispatch, const Topic *topic)
{
	for (int32_t i = 0; topic->in_flight > 0 && i < topic->partition_count; i++)
		if (topic->partitions[i] && topic->partitions[i]->in_flight > 0)
			recovery_give_up(dispatch, topic->partitions[i]->via, true);
}

static void
back_off(Dispatch *dispatch, Partition *partition)
{
	partition->retry_at = dispatch->now + backoff_us(++partition->failures, MOST_BACKOFF_MS);
}

static void
isolate(Partition *partition, uint32_t suspects)
{
	partition->window = 1;
	partition->suspects = suspects;
}

static void
acquit(Partition *partition)
{
	partition->window = WINDOW_UNLIMITED;
	partition->suspects = 0;
}

void
recovery_review_suspects(const Dispatch *dispatch, Partition *partition)
{
	HeldRecord *record = RECORD_OF(partition->records.first);

	for (uint32_t i = 0; record && i < partition->suspects && !record->refusal; i++)
	{
		if (classify_failure_predict(record, dispatch->config, dispatch->wall_ms).cause)
			acquit(partition);
		record = RECORD_OF(record->link.next);
	}
}

static void
restamp(Dispatch *dispatch, Partition *partition)
{
	Topic *topic = partition->topic;
	const HeldRecord *first = RECORD_OF(partition->records.first);

	topic->restamp_through = MAX(dispatch->wall_ms, first ? first->commit_time_ms : 0);
	if (partition->setback.any_commit_time)
		return;
	POOL_NOTE_FAILURE(&dispatch->pool, TOPIC_REFUSES_CLOCK, topic->name);
	back_off(dispatch, partition);
}

static void
recover_from_refusal(Dispatch *dispatch, Partition *partition)
{
	const Setback *setback = &partition->setback;
	Topic *topic = partition->topic;
	bool is_new = !(topic->refusals & 1U << setback->outcome);

	if (setback->outcome == OUTCOME_BAD_TIMESTAMP && !setback->any_own_timestamp)
	{
		restamp(dispatch, partition);
		return;
	}
	topic->refusals |= 1U << setback->outcome;
	topic->write_denied = false;
	if (is_new || dispatch->now - topic->limits_answer.at > LIMITS_VALID_US)
		topics_want_limits(&dispatch->topics, topic);
	if (partition->alone && setback->first)
	{
		setback->first->refusal = setback->outcome;
		isolate(partition, FEW_RECORDS / 2);
	}
	else if (setback->outcome == OUTCOME_TOO_LARGE && setback->count > 1)
	{
		topic->batch_bytes = setback->bytes / 2;
		partition->suspects = setback->count;
	}
	else if (setback->count <= FEW_RECORDS)
		isolate(partition, setback->count);
	else
	{
		partition->window = setback->count / NARROWING;
		partition->suspects = setback->count;
	}
	if (!topic->awaits_limits)
		recovery_review_suspects(dispatch, partition);
}

static void
recover_from_absence(Dispatch *dispatch, Partition *partition)
{
	Topic *topic = partition->topic;

	if (topic->state != TOPIC_READY)
		return;
	topic->state = TOPIC_UNKNOWN;
	recovery_recall(dispatch, topic);
	topic->retry_at = dispatch->now + backoff_us(topic->absences++, MOST_BACKOFF_MS);
}

void
recovery_note_denial(Dispatch *dispatch, Partition *partition)
{
	partition->topic->write_denied = true;
	dispatch->sweep_at = 0;
	isolate(partition, 1);
	back_off(dispatch, partition);
}

/* Acts on the partition's setback, and makes all its records unsent again. */
static void
recover(Dispatch *dispatch, Partition *partition)
{
	const Setback *setback = &partition->setback;
	Topic *topic = partition->topic;

	assert(partition->in_flight == 0 && setback->outcome != OUTCOME_OK);
	if (setback->outcome != OUTCOME_WITHDRAWN)
		topic->troubled_until = dispatch->now + TROUBLED_US;
	switch (setback->outcome)
	{
		case OUTCOME_WITHDRAWN:
			partition->withdrawn = true;
			break;
		case OUTCOME_FAILED:
			back_off(dispatch, partition);
			break;
		case OUTCOME_NO_TOPIC:
			recover_from_absence(dispatch, partition);
			break;
		case OUTCOME_DENIED:
			recovery_note_denial(dispatch, partition);
			break;
		default:
			recover_from_refusal(dispatch, partition);
	}
	partition->setback = (Setback){0};
	partition->unsent = RECORD_OF(partition->records.first);
}

/* Notes a failed record: one that a broker refused, or that the producer would not even take. */
static void
note_failure(Dispatch *dispatch, PoolMember *member, HeldRecord *record)
{
	Setback *setback = &record->partition->setback;
	Outcome outcome = record->message.outcome;

	/*
	 * Once a topic was denied, librdkafka refuses its records without asking, and so would never
	 * learn of a grant. Treating the topic as gone has it looked up again.
	 */
	if (outcome == OUTCOME_DENIED && !record->in_flight && pool_is_transactional(&dispatch->pool))
		outcome = OUTCOME_NO_TOPIC;
	if (outcome == OUTCOME_FAILED)
		POOL_NOTE_FAILURE(&dispatch->pool, RECORD_NOT_TAKEN, record->topic->name,
						  record->message.reason);
	if (outcome > setback->outcome)
		*setback = (Setback){.outcome = outcome, .first = record};
	if (outcome == setback->outcome)
	{
		setback->count++;
		setback->bytes += record_most_bytes(&record->message);
		setback->any_own_timestamp |= record->own_timestamp;
		setback->any_commit_time |= !record->own_timestamp && !record->restamped;
	}

	/*
	 * Only the isolated producer outlives a failure, and not if what it knows of the topic may be
	 * stale.
	 */
	if (member->role != ROLE_ISOLATED || outcome == OUTCOME_NO_TOPIC ||
		(outcome == OUTCOME_DENIED && !record->in_flight))
		recovery_give_up(dispatch, member, outcome > OUTCOME_FAILED);
}

static void
note_delivery(Dispatch *dispatch, PoolMember *member, Partition *partition)
{
	partition->known_to = member->epoch;
	partition->delivered_at = dispatch->now;
	partition->failures = partition->topic->absences = 0;
	partition->topic->write_denied = false;
	if (!partition->alone)
		partition->stalls = 0;
	if (partition->suspects > 0)
		partition->suspects--;
	if (partition->suspects == 0 && partition->in_flight == 0 &&
		partition->window != WINDOW_UNLIMITED)
		partition->window =
			partition->window < UINT16_MAX ? partition->window * WIDENING : WINDOW_UNLIMITED;
	pool_note_delivery(&dispatch->pool, member);
}

/*
 * librdkafka takes a batch's success for proof that the batches before it were written too, and
 * reports those as delivered, without offsets. That is wrong if the topic was deleted and made
 * again unnoticed, since the broker then accepts any sequence number. So such a record is sent
 * again. A trial after an abort commits nothing anyway.
 *
 * A record behind one that will be sent again is sent again too, or the older would end up last.
 * That also happens when a batch is withdrawn while it awaits a retry, and the next one succeeds.
 */
static void
doubt_delivery(const PoolMember *member, HeldRecord *record)
{
	Partition *partition = record->partition;

	if (record->message.offset == OFFSET_UNKNOWN && !partition->alone &&
		member->epoch == member->generation)
		record->message.outcome = OUTCOME_NO_TOPIC;
	else if (partition->setback.outcome && record != RECORD_OF(partition->records.first))
		record->message.outcome = OUTCOME_WITHDRAWN;
}

void
recovery_take_report(Dispatch *dispatch, PoolMember *member, HeldRecord *record)
{
	Partition *partition = record->partition;
	bool delivered;

	assert(record->in_flight && partition->via == member);
	if (record->message.outcome == OUTCOME_OK)
		doubt_delivery(member, record);
	delivered = record->message.outcome == OUTCOME_OK;
	if (record->link.next)
		record_prefetch(RECORD_OF(record->link.next->next));
	if (!delivered)
		note_failure(dispatch, member, record);
	record->in_flight = false;
	partition->in_flight--;
	partition->topic->in_flight--;
	dispatch->topics.in_flight--;
	partition->moved_at = dispatch->now;
	if (partition->in_flight == 0)
		topics_end_turn(&dispatch->topics, partition);
	if (delivered)
	{
		classify_failure_unlearn(record);
		note_delivery(dispatch, member, partition);
		if (partition->topic->watched)
			watch_note_delivery(dispatch, member, record);
		replies_deliver(dispatch, record);
	}
	else if (record->skipped)
		replies_reject_skipped(dispatch, record);
	if (partition->in_flight == 0 && partition->setback.outcome)
		recover(dispatch, partition);
	if (partition->in_flight < MOST_IN_FLIGHT)
		topics_wake(&dispatch->topics, partition);
}

void
recovery_take_refusal(Dispatch *dispatch, PoolMember *member, HeldRecord *record)
{
	note_failure(dispatch, member, record);
	if (record->partition->in_flight == 0)
		recover(dispatch, record->partition);
}

Verdict
recovery_judge(const Dispatch *dispatch, HeldRecord *record)
{
	Verdict verdict = classify_failure(record, dispatch->wall_ms);
	bool is_explained = classify_failure_predict(record, dispatch->config, dispatch->wall_ms).cause;

	if (!is_explained)
		classify_failure_learn(record, verdict);
	if (is_explained || classify_failure_is_likely(record))
		acquit(record->partition);
	record->refusal = OUTCOME_OK;
	return verdict;
}

bool
recovery_is_overdue(const Dispatch *dispatch, const Partition *partition)
{
	return partition->in_flight > 0 && !partition->via->withdrawing_since &&
		   !pool_is_transactional(&dispatch->pool) &&
		   dispatch->now - MAX(partition->moved_at, dispatch->unreachable_at) >
			   STALL_US << MIN(partition->stalls, MOST_STALL_DOUBLINGS);
}

/*
 * librdkafka can retry for ever and report nothing: with a leader's epoch from a topic that has
 * been deleted since, or with a batch that the broker calls invalid. A new producer mends the first
 * case. The isolated producer, which never retries, gets the second reported.
 */
void
recovery_note_stall(Dispatch *dispatch, Partition *partition)
{
	if (++partition->stalls > 1 || partition->alone)
		isolate(partition, partition->in_flight);
	partition->topic->troubled_until = dispatch->now + TROUBLED_US;
	recovery_give_up(dispatch, partition->via, true);
}
