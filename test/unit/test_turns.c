/* Which partitions get a turn with librdkafka, and what happens when it misreports a batch. */
#include "model_kafka.h"
#include "sender/memory.h"
#include "unit.h"

#define TURNS 32 /* see sender/dispatch/batches.h */

/* The clock moves so slowly that no turn runs out. */
#define STEP_US 20
#define MOST_STEPS 20000

static void
tell(Session *session, Message message)
{
	EXPECT(session_take(session, &message));
}

/* Three records fill a batch. */
static void
emit(Session *session, const char *topic, int partitions, int records_each)
{
	static const char payload[1000];

	for (int i = 0; i < partitions * records_each; i++)
		tell(session,
			 model_record_message(&(RecordMessage){.record = {.topic = bytes_of(topic),
															  .value = {payload, sizeof(payload)},
															  .partition = i % partitions}}));
}

static void
work(Session *session)
{
	session_set_time(session, session->dispatch.now + STEP_US, 0);
	session_work(session);
}

static void
deliver_until(Session *session, int log_length)
{
	for (int steps = 0; steps < MOST_STEPS && model.log_length < log_length; steps++)
	{
		model_step();
		work(session);
	}
	EXPECT(model.log_length >= log_length);
}

/* A sender that has delivered a record to each partition of topic "0", and one to topic "1". */
static Session *
warm_session(int partitions)
{
	Session *session = memory_zeroed(1, sizeof(Session));

	model_reset(unit_random(UINT32_MAX));
	model.topics[0].partitions = partitions;
	session_set_time(session, SECONDS(1000), 0);
	tell(session, (Message){MESSAGE_CONFIGURE, .configure = {.mode = MODE_AT_LEAST_ONCE,
															 .position_topic = bytes_of("p")}});
	emit(session, "0", partitions, 1);
	emit(session, "1", 1, 1);
	deliver_until(session, partitions + 1);
	while (session->dispatch.topics.in_flight > 0)
		work(session);
	model.log_length = 0;
	return session;
}

TEST(partitions_with_a_backlog_leave_a_turn_to_a_quiet_one)
{
	Session *session = warm_session(TURNS);
	const Partition *quiet = topics_find(&session->dispatch.topics, bytes_of("1"))->partitions[0];

	emit(session, "0", TURNS, 300);
	deliver_until(session, 200);
	emit(session, "1", 1, 1);
	deliver_until(session, 1200);
	EXPECT(!quiet->unsent);
	model_kill(session);
}

TEST(a_partition_with_a_backlog_does_not_queue_behind_quiet_ones)
{
	Session *session = warm_session(MODEL_MOST_PARTITIONS);
	const Partition *busy = topics_find(&session->dispatch.topics, bytes_of("1"))->partitions[0];

	emit(session, "1", 1, 60);
	while (busy->unsent)
	{
		if (session->dispatch.topics.admitted < 500)
			emit(session, "0", MODEL_MOST_PARTITIONS, 1);
		deliver_until(session, model.log_length + 1);

		/* The last records can be sent and answered within that one call. */
		EXPECT(busy->in_flight > 0 || busy->records.length == 0);
	}
	model_kill(session);
}

TEST(more_partitions_have_a_turn_while_batches_linger_longer)
{
	for (int linger_ms = 0; linger_ms <= 100; linger_ms += 100)
	{
		Session *session = warm_session(MODEL_MOST_PARTITIONS);

		session->config.linger_us = MILLISECONDS(linger_ms);
		emit(session, "0", MODEL_MOST_PARTITIONS, 1);
		work(session);
		EXPECT(session->dispatch.topics.in_flight == (linger_ms ? MODEL_MOST_PARTITIONS : TURNS));
		model_kill(session);
	}
}

TEST(with_a_backlog_partitions_with_few_records_let_fuller_ones_go_first)
{
	Session *session = warm_session(MODEL_MOST_PARTITIONS);
	const Partition *full = topics_find(&session->dispatch.topics, bytes_of("1"))->partitions[0];

	tell(session, (Message){MESSAGE_PROGRESS, .progress = {.backlog = true}});
	emit(session, "0", MODEL_MOST_PARTITIONS, 1);
	for (int i = 0; i < 100; i++)
		emit(session, "1", 1, 1);
	for (int i = 0; i < 3; i++)
		work(session);
	EXPECT(full->in_flight > 0);

	/* The others have not been forgotten. */
	deliver_until(session, MODEL_MOST_PARTITIONS + 100);
	model_kill(session);
}

TEST(the_producer_that_has_the_figures_gets_the_topics_that_are_busy)
{
	Session *session = warm_session(1);
	const Topic *topics[] = {topics_find(&session->dispatch.topics, bytes_of("0")),
							 topics_find(&session->dispatch.topics, bytes_of("1"))};
	const Topic *further = topics[topics[0]->handles[ROLE_MAIN].generation ? 1 : 0];

	/* The model's main producer has room for one topic. The other alone stays busy. */
	EXPECT(further->handles[ROLE_FURTHER].generation && !further->handles[ROLE_MAIN].generation);
	for (int second = 0; second < 70; second++)
	{
		session->dispatch.now += SECONDS(1);
		emit(session, further->name, 1, 1);
		deliver_until(session, model.log_length + 1);
	}
	EXPECT(further->handles[ROLE_MAIN].generation ==
		   session->dispatch.pool.roles[ROLE_MAIN].member->generation);
	model_kill(session);
}

/* Has Kafka answer for two records, so that it has `written`, before the sender hears of either. */
static int
count_after_two_records(Session *session, int written)
{
	emit(session, "0", 1, 2);
	work(session);
	for (int steps = 0; steps < MOST_STEPS && model.log_length < written; steps++)
		model_step();
	for (int steps = 0; steps < MOST_STEPS && session->dispatch.topics.admitted > 0; steps++)
	{
		model_step();
		session->dispatch.now += MILLISECONDS(1);
		work(session);
	}
	model_kill(session);
	return model.log_length;
}

TEST(a_record_that_is_acknowledged_without_an_offset_is_sent_again_with_those_after_it)
{
	Session *session = warm_session(1);

	model.swallows = 1;
	EXPECT(count_after_two_records(session, 1) == 1 + 2);
}

TEST(a_record_that_succeeds_behind_a_withdrawn_one_is_sent_again_with_it)
{
	Session *session = warm_session(1);

	model.withdraws = 1;
	EXPECT(count_after_two_records(session, 2) == 2 + 2);
}

TEST(a_producer_that_does_not_give_its_records_back_ends_the_sender)
{
	Session *session = warm_session(1);
	Dispatch *dispatch = &session->dispatch;
	const Topic *topic = topics_find(&dispatch->topics, bytes_of("0"));

	model.clings = true;
	emit(session, "0", 1, 1);
	work(session);
	pool_give_up(&dispatch->pool, topic->partitions[0]->via, true, dispatch->now);
	for (int second = 0; second < 20; second++)
	{
		EXPECT(second > 10 || !failure_is_set(&session->failure));
		dispatch->now += SECONDS(1);
		work(session);
	}
	EXPECT(session->failure.code == PROBLEM_PRODUCER_FAILED);
	model.clings = false;
	model_kill(session);
}
