#include "sender/dispatch/state.h"
#include "sender/memory.h"

#define TROUBLED_US SECONDS(600)

void
dispatch_drop(Dispatch *dispatch, HeldRecord *record)
{
	if (dispatch->blocked == record)
	{
		dispatch->blocked = NULL;
		dispatch->sweep_at = 0;
	}
	dispatch->skipped -= record->skipped;
	dispatch->finished++;
	topics_dismiss(&dispatch->topics, record);
	topics_release(&dispatch->topics, record, dispatch->now);
}

void
dispatch_deliver(Dispatch *dispatch, HeldRecord *record)
{
	replies_add_delivery(dispatch->replies, record->ticket);
	dispatch_drop(dispatch, record);
}

static void
reject(Dispatch *dispatch, HeldRecord *record, Verdict verdict)
{
	replies_add(dispatch->replies,
				&(Message){MESSAGE_REJECTED, .rejection = {record->ticket, verdict}});
	dispatch_drop(dispatch, record);
}

void
dispatch_reject_skipped(Dispatch *dispatch, HeldRecord *record)
{
	reject(dispatch, record,
		   dispatch->blocked == record ? dispatch->blocked_verdict
									   : (Verdict){CAUSE_TOPIC_SKIPPED, LIMIT_UNKNOWN, NULL_BYTES});
}

static void
keep_verdict(Dispatch *dispatch, Verdict verdict)
{
	Bytes *reason = &verdict.reason;

	reason->length = MIN(reason->length, sizeof(dispatch->blocked_reason));
	if (reason->data)
		reason->data = memcpy(dispatch->blocked_reason, reason->data, reason->length);
	dispatch->blocked_verdict = verdict;
}

bool
dispatch_reject_or_hold(Dispatch *dispatch, HeldRecord *record, Verdict verdict)
{
	assert(verdict.cause != CAUSE_NONE);
	if (!dispatch->config->hold_rejected && verdict.cause != CAUSE_AGED_TIMESTAMP)
	{
		reject(dispatch, record, verdict);
		return true;
	}
	dispatch_note_trouble(dispatch, record->topic);
	if (!dispatch->blocked || record->sequence <= dispatch->blocked->sequence)
	{
		dispatch->blocked = record;
		keep_verdict(dispatch, verdict);
		replies_add(dispatch->replies,
					&(Message){MESSAGE_BLOCKED, .rejection = {record->ticket, verdict}});
	}
	return false;
}

void
dispatch_note_trouble(Dispatch *dispatch, Topic *topic)
{
	topic->troubled_until = dispatch->now + TROUBLED_US;
}

void
dispatch_give_up(Dispatch *dispatch, PoolMember *member, bool explained)
{
	if (pool_is_transactional(&dispatch->pool))
		dispatch->damage = MAX(dispatch->damage, explained ? DAMAGE_EXPLAINED : DAMAGE_UNEXPLAINED);
	else
		pool_give_up(&dispatch->pool, member, explained, dispatch->now);
}

void
dispatch_recall(Dispatch *dispatch, const Topic *topic)
{
	for (int32_t i = 0; topic->in_flight > 0 && i < topic->partition_count; i++)
		if (topic->partitions[i] && topic->partitions[i]->in_flight > 0)
			dispatch_give_up(dispatch, topic->partitions[i]->via, true);
}
