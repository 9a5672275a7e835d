/*
 * Deliveries gather, so that one message answers thousands of records. Any other message flushes
 * them first, since the relay must hear of a transaction's deliveries before its COMMITTED or
 * REWIND.
 */
#include <arpa/inet.h>

#include "sender/dispatch/replies.h"
#include "sender/memory.h"

static void
write_message(Replies *replies, const Message *message)
{
	protocol_write(&replies->out, message);
	if (replies->out.out_of_memory)
		memory_exhausted();
}

void
replies_flush(Replies *replies)
{
	Bytes tickets = {(char *) replies->tickets, replies->ticket_count * sizeof(uint32_t)};

	if (tickets.length > 0)
		write_message(replies, &(Message){MESSAGE_DELIVERED,
										  .delivered = {replies->busy_partitions, tickets}});
	replies->ticket_count = 0;
}

void
replies_add(Replies *replies, const Message *message)
{
	replies_flush(replies);
	write_message(replies, message);
}

void
replies_drop(Dispatch *dispatch, HeldRecord *record)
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
replies_deliver(Dispatch *dispatch, HeldRecord *record)
{
	Replies *replies = &dispatch->replies;

	assert(record->partition && record->message.outcome == OUTCOME_OK);
	replies->busy_partitions = dispatch->topics.busy_partitions;
	replies->tickets[replies->ticket_count++] = htonl(record->ticket);
	if (replies->ticket_count == REPLIES_MOST_TICKETS)
		replies_flush(replies);
	replies_drop(dispatch, record);
}

static void
reject(Dispatch *dispatch, HeldRecord *record, Verdict verdict)
{
	replies_add(&dispatch->replies,
				&(Message){MESSAGE_REJECTED, .rejection = {record->ticket, verdict}});
	replies_drop(dispatch, record);
}

void
replies_reject_skipped(Dispatch *dispatch, HeldRecord *record)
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
replies_reject_or_hold(Dispatch *dispatch, HeldRecord *record, Verdict verdict)
{
	assert(verdict.cause != CAUSE_NONE);
	if (!dispatch->config->hold_rejected && verdict.cause != CAUSE_AGED_TIMESTAMP)
	{
		reject(dispatch, record, verdict);
		return true;
	}
	record->topic->troubled_until = dispatch->now + TROUBLED_US;
	if (!dispatch->blocked || record->sequence <= dispatch->blocked->sequence)
	{
		dispatch->blocked = record;
		keep_verdict(dispatch, verdict);
		replies_add(&dispatch->replies,
					&(Message){MESSAGE_BLOCKED, .rejection = {record->ticket, verdict}});
	}
	return false;
}
