#include <stdio.h>

#include "sender/dispatch/handshake.h"
#include "sender/memory.h"

#define INIT_TIMEOUT_US SECONDS(10)
#define COMMIT_TIMEOUT_US SECONDS(15)
#define MARK_SUFFIX ".barrier"

static bool
send_record(Fencing *fencing, Dispatch *dispatch, const char *suffix, Bytes value)
{
	const Config *config = dispatch->config;
	PoolMember *member = pool_member(&dispatch->pool, ROLE_MAIN, dispatch->now);
	size_t key_length = strlen(config->transactional_id) + strlen(suffix);

	assert(member->in_flight == dispatch->topics.in_flight);
	free(fencing->text);
	fencing->text = memory_zeroed(1, key_length + value.length + 1);
	sprintf(fencing->text, "%s%s", config->transactional_id, suffix);
	if (value.data)
		value.data = memcpy(fencing->text + key_length, value.data, value.length);
	fencing->record = (ProduceMessage){.key = {fencing->text, key_length},
									   .value = value,
									   .outcome = OUTCOME_FAILED,
									   .reason = "no answer"};
	if (!pool_get_handle(&dispatch->pool, member, &fencing->topic, config->position_topic,
						 dispatch->now) ||
		!producer_send(member->producer, fencing->topic.topic, &fencing->record))
		return false;
	member->in_flight++;
	dispatch->sent++;
	return true;
}

bool
fencing_send_position(Fencing *fencing, Dispatch *dispatch, Bytes position)
{
	return send_record(fencing, dispatch, "", position);
}

static void
fail(const Dispatch *dispatch, bool may_be_acl, const char *action, const char *reason)
{
	char hint[sizeof(dispatch->failure->hint)];

	snprintf(hint, sizeof(hint), POSITIONS_ACL_HINT, dispatch->config->position_topic,
			 dispatch->config->transactional_id);
	failure_set(dispatch->failure, FAILURE_KAFKA, may_be_acl ? hint : NULL,
				"could not %s in Kafka: %s", action, reason);
}

static void
commit_record(Fencing *fencing, Dispatch *dispatch, bool sent, FencingState next)
{
	if (!sent)
	{
		fail(dispatch, true, "write to the position topic", fencing->record.reason);
		return;
	}
	producer_start_step(pool_main(&dispatch->pool), STEP_COMMIT, COMMIT_TIMEOUT_US);
	fencing->state = next;
}

static void
start_read(Fencing *fencing, const Dispatch *dispatch, int64_t through, FencingState next)
{
	fencing->read = (PositionRead){.through = through};
	positions_start_read(dispatch->config, &fencing->read);
	fencing->state = next;
}

bool
fencing_take_request(Fencing *fencing, Dispatch *dispatch, const Message *message)
{
	if (message->type == MESSAGE_READ_POSITION &&
		(fencing->state == FENCING_NEW || fencing->state == FENCING_LOOKED))
		start_read(fencing, dispatch, -1, FENCING_LOOKING);
	else if (message->type == MESSAGE_TAKE_ID && fencing->state == FENCING_LOOKED)
	{
		producer_start_step(pool_main(&dispatch->pool), STEP_INIT, INIT_TIMEOUT_US);
		fencing->state = FENCING_TAKING;
	}
	else if (message->type == MESSAGE_CLAIM && fencing->state == FENCING_TAKEN)
		commit_record(fencing, dispatch,
					  fencing_send_position(fencing, dispatch, message->position),
					  FENCING_CLAIMING);
	else
		return false;
	return true;
}

static void
await_read(Fencing *fencing, Dispatch *dispatch, FencingState next)
{
	PositionRead *read = &fencing->read;
	Bytes value;

	if (!pool_member(&dispatch->pool, ROLE_MAIN, dispatch->now) || !positions_read_ends(read))
		return;

	/* Anyone may have written to the topic, and no position is long. */
	value = bytes_of(read->value);
	value.length = MIN(value.length, PROTOCOL_MOST_TO_RELAY / 2);
	if (failure_is_set(&read->failure))
		*dispatch->failure = read->failure;
	else
		replies_add(dispatch->replies, &(Message){MESSAGE_POSITION, .position = value});
	free(read->value);
	read->value = NULL;
	fencing->state = next;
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
fencing_work(Fencing *fencing, Dispatch *dispatch)
{
	FencingState state = fencing->state;

	if (state == FENCING_LOOKING)
		await_read(fencing, dispatch, FENCING_LOOKED);
	else if (state == FENCING_TAKING && step_is_done(dispatch, "take the transactional id"))
		commit_record(fencing, dispatch, send_record(fencing, dispatch, MARK_SUFFIX, NULL_BYTES),
					  FENCING_MARKING);
	else if (state == FENCING_MARKING && step_is_done(dispatch, "commit to the position topic"))
		start_read(fencing, dispatch, producer_last_offset(pool_main(&dispatch->pool)),
				   FENCING_READING);
	else if (state == FENCING_READING)
		await_read(fencing, dispatch, FENCING_TAKEN);
	else if (state == FENCING_CLAIMING && step_is_done(dispatch, "commit to the position topic"))
	{
		replies_add(dispatch->replies, &(Message){.type = MESSAGE_COMMITTED});
		fencing->state = FENCING_CLAIMED;
	}
}
