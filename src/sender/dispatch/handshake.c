/*
 * handshake_take_request() starts a stage, and handshake_work() ends it when Kafka has answered.
 * Any failure ends the sender's work, and the next relay begins again.
 */
#include <stdio.h>

#include "sender/dispatch/handshake.h"
#include "sender/dispatch/replies.h"
#include "sender/memory.h"

#define INIT_TIMEOUT_US SECONDS(10)
#define COMMIT_TIMEOUT_US SECONDS(15)
#define BARRIER_SUFFIX ".barrier"

static bool
send_record(Handshake *handshake, Dispatch *dispatch, const char *suffix, Bytes value)
{
	const Config *config = dispatch->config;
	PoolMember *member = pool_member(&dispatch->pool, ROLE_MAIN, dispatch->now);
	size_t key_length = strlen(config->transactional_id) + strlen(suffix);

	assert(member->in_flight == dispatch->topics.in_flight);
	free(handshake->text);
	handshake->text = memory_zeroed(1, key_length + value.length + 1);
	sprintf(handshake->text, "%s%s", config->transactional_id, suffix);
	if (value.data)
		value.data = memcpy(handshake->text + key_length, value.data, value.length);
	handshake->record = (ProduceMessage){.key = {handshake->text, key_length},
										 .value = value,
										 .outcome = OUTCOME_FAILED,
										 .reason = "no answer"};
	if (!pool_get_handle(&dispatch->pool, member, &handshake->topic, config->position_topic,
						 dispatch->now) ||
		!producer_send(member->producer, handshake->topic.topic, &handshake->record))
		return false;
	member->in_flight++;
	dispatch->sent++;
	return true;
}

bool
handshake_send_position(Handshake *handshake, Dispatch *dispatch, Bytes position)
{
	return send_record(handshake, dispatch, "", position);
}

static void
fail(const Dispatch *dispatch, bool may_be_acl, const char *action, const char *reason)
{
	char hint[sizeof(dispatch->failure->hint)];

	snprintf(hint, sizeof(hint), POSITION_TOPIC_ACL_HINT, dispatch->config->position_topic,
			 dispatch->config->transactional_id);
	FAILURE_SET(dispatch->failure, KAFKA_REQUEST_FAILED, may_be_acl ? hint : NULL, action, reason);
}

static void
commit_record(Handshake *handshake, Dispatch *dispatch, bool sent, HandshakeState next)
{
	if (!sent)
	{
		fail(dispatch, true, "write to the position topic", handshake->record.reason);
		return;
	}
	producer_start_step(pool_main(&dispatch->pool), STEP_COMMIT, COMMIT_TIMEOUT_US);
	handshake->state = next;
}

static void
start_read(Handshake *handshake, const Dispatch *dispatch, int64_t through, HandshakeState next)
{
	handshake->read = (PositionRead){.through = through};
	position_topic_start_read(dispatch->config, &handshake->read);
	handshake->state = next;
}

bool
handshake_take_request(Handshake *handshake, Dispatch *dispatch, const Message *message)
{
	if (message->type == MESSAGE_READ_POSITION &&
		(handshake->state == HANDSHAKE_NEW || handshake->state == HANDSHAKE_LOOKED))
		start_read(handshake, dispatch, -1, HANDSHAKE_LOOKING);
	else if (message->type == MESSAGE_TAKE_ID && handshake->state == HANDSHAKE_LOOKED)
	{
		producer_start_step(pool_main(&dispatch->pool), STEP_INIT, INIT_TIMEOUT_US);
		handshake->state = HANDSHAKE_TAKING;
	}
	else if (message->type == MESSAGE_CLAIM && handshake->state == HANDSHAKE_TAKEN)
		commit_record(handshake, dispatch,
					  handshake_send_position(handshake, dispatch, message->position),
					  HANDSHAKE_CLAIMING);
	else
		return false;
	return true;
}

static void
await_read(Handshake *handshake, Dispatch *dispatch, HandshakeState next)
{
	PositionRead *read = &handshake->read;
	Bytes value;

	if (!pool_member(&dispatch->pool, ROLE_MAIN, dispatch->now) || !async_call_ends(&read->call))
		return;

	/*
	 * Anyone may have written to the topic. No real position is long, so cut it to fit a message.
	 */
	value = bytes_of(read->value);
	value.length = MIN(value.length, PROTOCOL_MOST_TO_RELAY / 2);
	if (failure_is_set(&read->failure))
		*dispatch->failure = read->failure;
	else
		replies_add(&dispatch->replies, &(Message){MESSAGE_POSITION, .position = value});
	free(read->value);
	read->value = NULL;
	handshake->state = next;
}

static bool
step_is_done(const Dispatch *dispatch, const char *action)
{
	Producer *producer = pool_main(&dispatch->pool);
	StepResult result = producer_step_result(producer);

	if (result == STEP_FAILED || result == STEP_TIMED_OUT)
		fail(dispatch, result == STEP_FAILED, action, producer_step_error(producer));
	return result == STEP_DONE;
}

void
handshake_work(Handshake *handshake, Dispatch *dispatch)
{
	HandshakeState state = handshake->state;

	if (state == HANDSHAKE_LOOKING)
		await_read(handshake, dispatch, HANDSHAKE_LOOKED);
	else if (state == HANDSHAKE_TAKING && step_is_done(dispatch, "take the transactional id"))
		commit_record(handshake, dispatch,
					  send_record(handshake, dispatch, BARRIER_SUFFIX, NULL_BYTES),
					  HANDSHAKE_WRITING_BARRIER);
	else if (state == HANDSHAKE_WRITING_BARRIER &&
			 step_is_done(dispatch, "commit to the position topic"))
		start_read(handshake, dispatch, handshake->record.offset, HANDSHAKE_READING);
	else if (state == HANDSHAKE_READING)
		await_read(handshake, dispatch, HANDSHAKE_TAKEN);
	else if (state == HANDSHAKE_CLAIMING && step_is_done(dispatch, "commit to the position topic"))
	{
		replies_add(&dispatch->replies, &(Message){.type = MESSAGE_COMMITTED});
		handshake->state = HANDSHAKE_CLAIMED;
	}
}
