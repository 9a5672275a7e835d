/* Which topics the sender creates, and what becomes of the records of those that it does not. */
#include <stdio.h>

#include "model_kafka.h"
#include "sender/memory.h"
#include "unit.h"

#define DAY_US SECONDS(86400)

typedef struct Bench
{
	Configure configuration;
	Session *session;
	Instant now;
	uint32_t sent;
	int delivered;
	int rejected;
	int blocked;
	char reason[256]; /* of the last one rejected */
	char trouble[1536];
} Bench;

static void
tell(Bench *bench, Message message)
{
	session_set_time(bench->session, bench->now, 0);
	EXPECT(session_take(bench->session, &message));
}

static void
start_sender(Bench *bench)
{
	if (bench->session)
		model_kill(bench->session);
	bench->session = memory_zeroed(1, sizeof(Session));
	tell(bench, (Message){MESSAGE_CONFIGURE, .configure = bench->configuration});
}

/* Topic "0" is missing, and so is any whose name is not a digit. */
static Bench
new_bench(uint32_t most_per_day, uint32_t timeout_ms)
{
	Bench bench = {.configuration = {.mode = MODE_AT_LEAST_ONCE,
									 .position_topic = bytes_of("positions"),
									 .missing_topic_timeout_ms = timeout_ms,
									 .new_topics = {true, 1, 1, most_per_day, NULL_BYTES}},
				   .now = SECONDS(1000)};

	model_reset(unit_random(UINT32_MAX));
	model.topics[0].missing = true;
	start_sender(&bench);
	return bench;
}

static void
emit(Bench *bench, const char *topic, int count)
{
	while (count-- > 0)
		tell(bench,
			 model_record_message(&(RecordMessage){
				 .ticket = bench->sent++, .record = {.topic = bytes_of(topic), .partition = -1}}));
}

static void
emit_junk(Bench *bench, int topics, int records_each)
{
	char name[16];

	while (topics-- > 0)
	{
		snprintf(name, sizeof(name), "junk%u", bench->sent);
		emit(bench, name, records_each);
	}
}

static void
keep_text(char *target, size_t size, Bytes text)
{
	snprintf(target, size, "%.*s", (int) text.length, text.data ? text.data : "");
}

static void
take(Bench *bench, const Message *message)
{
	if (message->type == MESSAGE_DELIVERED)
		bench->delivered += (int) (message->delivered.tickets.length / sizeof(uint32_t));
	bench->blocked += message->type == MESSAGE_BLOCKED;
	if (message->type == MESSAGE_REJECTED)
	{
		bench->rejected++;
		keep_text(bench->reason, sizeof(bench->reason), message->rejection.verdict.reason);
	}
	if (message->type == MESSAGE_STATUS)
	{
		bench->configuration.allowance = message->status.allowance;
		keep_text(bench->trouble, sizeof(bench->trouble), message->status.trouble_text);
	}
}

static void
run(Bench *bench, int seconds)
{
	Message message;

	for (int steps = 0; steps < seconds * 50; steps++)
	{
		session_set_time(bench->session, bench->now += MILLISECONDS(20), 0);
		session_work(bench->session);
		model_step();
		while (protocol_read(&bench->session->dispatch.replies.out, TO_RELAY, &message) ==
			   READ_MESSAGE)
			take(bench, &message);
	}
}

TEST(creation_has_a_burst_and_then_a_daily_rate)
{
	Bench bench = new_bench(100, 0);

	/* Idle days do not add up. */
	bench.now += 10 * DAY_US;
	emit_junk(&bench, 400, 2);
	run(&bench, 10);
	EXPECT(model.controller.created == 100 && bench.delivered == 200);
	EXPECT(strstr(bench.trouble, "rate limit of pglsn_kafka.new_topics, max_per_day=100"));
	for (int quarter = 1; quarter <= 8; quarter++)
	{
		bench.now += DAY_US / 4;
		run(&bench, 5);
		EXPECT(model.controller.created == 100 + 25 * quarter);
	}
	run(&bench, 10);
	EXPECT(!model.controller.has_client);
	model_kill(bench.session);
}

TEST(creation_gains_nothing_from_restarts_or_lost_answers)
{
	Bench bench = new_bench(30, 0);

	model.fault_odds = 5;
	for (int i = 0; i < 20; i++)
	{
		emit_junk(&bench, 10, 2);
		run(&bench, 10);
		start_sender(&bench);
	}
	EXPECT(model.controller.created > 20 && model.controller.created <= 30);
	model_kill(bench.session);
}

TEST(creation_keeps_room_for_a_topic_with_several_records)
{
	Bench bench = new_bench(100, 0);

	emit_junk(&bench, 1000, 1);
	run(&bench, 10);
	EXPECT(model.controller.created == 90);
	emit(&bench, "0", 2);
	emit_junk(&bench, 100, 1);
	run(&bench, 5);
	EXPECT(model.controller.created == 91 && bench.delivered == 92);
	model_kill(bench.session);
}

TEST(creation_prefers_the_topic_with_most_records)
{
	Bench bench = new_bench(10, 0);

	emit_junk(&bench, 100, 2);
	run(&bench, 5);
	emit(&bench, "0", 3);
	emit_junk(&bench, 100, 2);
	run(&bench, 5);
	bench.now += DAY_US / 10;
	run(&bench, 5);
	EXPECT(model.controller.created == 11 && model_has_created("0"));
	model_kill(bench.session);
}

TEST(creation_that_is_refused_is_paced_and_free_and_heals)
{
	Bench bench = new_bench(100, 0);

	model.controller.refuses_others = true;
	emit_junk(&bench, 3000, 1);
	run(&bench, 3);
	emit(&bench, "0", 1);
	run(&bench, 3);
	EXPECT(bench.delivered == 1);
	run(&bench, 54);
	EXPECT(model.controller.asked > 3000 && model.controller.asked <= 60 * 200);
	EXPECT(strstr(bench.trouble, "refuses to create it: the model says so. Grant Create"));
	model.controller.refuses_others = false;
	run(&bench, 10);
	EXPECT(model.controller.created == 90);
	model_kill(bench.session);
}

TEST(creation_by_another_at_the_same_moment_is_fine_and_free)
{
	Bench bench = new_bench(1, 1);

	model.controller.has_rival = true;
	emit(&bench, "0", 1);
	run(&bench, 2);
	emit_junk(&bench, 1, 1);
	run(&bench, 2);
	EXPECT(bench.delivered == 2 && model.controller.created == 1);
	model_kill(bench.session);
}

TEST(creation_without_an_answer_is_paid_once_and_outlasts_the_timeout)
{
	Bench bench = new_bench(2, 1);

	model.controller.hangs = true;
	emit(&bench, "0", 1);
	emit(&bench, "1", 1);
	run(&bench, 60);
	EXPECT(bench.delivered == 1 && bench.rejected == 0 && model.controller.asked > 2);
	EXPECT(strstr(bench.trouble, "has not confirmed"));
	model.controller.hangs = false;
	emit_junk(&bench, 1, 1);
	run(&bench, 10);
	EXPECT(bench.delivered == 3);
	model_kill(bench.session);
}

TEST(creation_refused_before_a_record_came_does_not_reject_it)
{
	Bench bench = new_bench(100, 1);

	model.topics[0].not_creatable = true;
	emit(&bench, "0", 1);
	run(&bench, 2);
	EXPECT(bench.rejected == 1 && strcmp(bench.reason, "the model says so") == 0);
	model.topics[0].not_creatable = false;
	emit(&bench, "0", 1);
	run(&bench, 2);
	EXPECT(bench.rejected == 1 && bench.delivered == 1);
	model_kill(bench.session);
}

TEST(creation_lets_the_timeout_clear_a_flood)
{
	Bench bench = new_bench(100, 1);

	emit_junk(&bench, 5000, 1);
	run(&bench, 15);
	EXPECT(bench.delivered == 90 && bench.rejected == 4910 && strstr(bench.reason, "rate limit"));
	model_kill(bench.session);
}

TEST(creation_goes_on_while_a_record_is_held_for_a_person)
{
	Bench bench = new_bench(100, 1);

	bench.configuration.hold_rejected = model.topics[0].not_creatable = true;
	start_sender(&bench);
	emit(&bench, "0", 2);
	run(&bench, 10);
	tell(&bench, (Message){.type = MESSAGE_SKIP});
	run(&bench, 10);
	EXPECT(bench.blocked > 0 && bench.rejected == 1);
	EXPECT(strcmp(bench.reason, "the model says so") == 0);
	model.topics[0].not_creatable = false;
	run(&bench, 10);
	EXPECT(bench.delivered == 1);
	model_kill(bench.session);
}

TEST(creation_leaves_internal_forbidden_and_skipped_topics_alone)
{
	Bench bench = new_bench(100, 0);

	model.topics[1].hidden = true;
	emit(&bench, "__consumer_offsets", 2);
	emit(&bench, "positions", 2);
	emit(&bench, "1", 2);
	emit(&bench, "0", 2);
	tell(&bench, (Message){MESSAGE_SKIP_TOPIC, .topic = bytes_of("0")});
	run(&bench, 5);
	EXPECT(model.controller.asked == 0 && strstr(bench.trouble, "internal topics"));
	model_kill(bench.session);
}

TEST(creation_names_the_limit_behind_another_obstacle)
{
	Bench bench = new_bench(1, 0);

	model.topics[1].hidden = true;
	emit(&bench, "1", 1);
	emit_junk(&bench, 2, 1);
	run(&bench, 5);
	EXPECT(strstr(bench.trouble, "not authorized") && strstr(bench.trouble, "rate limit"));
	model_kill(bench.session);
}
