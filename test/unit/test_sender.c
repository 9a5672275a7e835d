/*
 * The sender's decisions and the ledger, between a model relay and a model Kafka. Each run draws
 * its events, its topics and its faults from the seed, and ends with everything mended.
 */
#include <stdio.h>

#include "common/unpacker.h"
#include "model_kafka.h"
#include "relay/deliver/ledger.h"
#include "relay/deliver/record_store.h"
#include "sender/memory.h"
#include "unit.h"

#define EVENTS 400
#define STORE_BYTES (4 * 1024 * 1024)
#define RUNS 400
#define TROUBLED_STEPS 3000
#define MOST_STEPS 60000
#define START_MS INT64_C(1000000000000)

typedef struct Event
{
	LedgerEntry entry;
	EventId id;
	int topic;
	int partition;
	char key; /* 0 for none */
	size_t size;
	int64_t timestamp_ms;
	bool is_serialized;
	bool is_misfit;
	bool in_ledger;
	Bytes stored; /* its record, while that is in the store */
	bool dead;
	bool may_be_skipped;
} Event;

typedef enum RelayState
{
	AWAITING_START,
	AWAITING_LOOK,
	AWAITING_POSITION,
	AWAITING_CLAIM,
	STREAMING
} RelayState;

/* What the relay has heard of a captured table's topic. */
typedef struct Heard
{
	bool is_captured;
	char ends[MODEL_MOST_PARTITIONS * sizeof(uint64_t)];
	Extent extent;
	bool has_policy;
	CleanupPolicy policy;
	int reports;
	int losses[LOSS_REMADE + 1];
} Heard;

typedef struct Run
{
	Configure configuration;
	Event events[EVENTS];
	size_t buffer; /* events that the relay holds at most */
	Instant now;
	Session *session;
	ByteQueue to_sender;

	RelayState state;
	RecordStore store;
	Ledger ledger;
	int next;
	uint64_t last_commit;
	bool provisional;
	uint64_t confirmed; /* every commit before this is done with */
	int restarts;
	int checked; /* entries of the model's log */
	int copies[EVENTS];
	int newest[MODEL_TOPICS][MODEL_MOST_PARTITIONS];
	Heard heard[MODEL_TOPICS];
	char troubles[MODEL_TOPICS][100];
} Run;

static bool
is_exactly_once(const Run *run)
{
	return run->configuration.mode == MODE_EXACTLY_ONCE;
}

static bool
is_bad(const Event *event)
{
	const ModelTopic *topic = &model.topics[event->topic];

	return event->is_misfit || (topic->needs_key && !event->key) ||
		   event->partition >= topic->partitions ||
		   (event->timestamp_ms && START_MS - event->timestamp_ms > topic->before_ms) ||
		   model_record_bytes(event->key != 0,
							  event->size + (event->is_serialized ? SCHEMA_PREFIX_BYTES : 0)) +
				   MODEL_BATCH_OVERHEAD >
			   MIN(topic->batch_bytes, 5000);
}

static void
draw_events(Run *run, int bad_odds)
{
	uint64_t commit_odds = 1 + model_random(60);
	uint64_t frame_odds = model_random(3);
	int commit = 0;

	for (int i = EVENTS - 1; i >= 0; i--)
	{
		Event *event = &run->events[i];
		uint64_t fault = bad_odds && model_random(bad_odds) == 0 ? 1 + model_random(6) : 0;

		if (i == EVENTS - 1 || model_random(commit_odds) == 0)
			commit = i;
		event->id = (EventId){.commit_lsn = (uint64_t) commit * MODEL_LSN_STEP + 1,
							  .row_lsn = (uint64_t) i * MODEL_LSN_STEP};
		event->topic = (int) model_random(MODEL_TOPICS);
		event->key = fault == 1 ? 0 : (char) (1 + model_random(9));
		event->size = fault == 2 ? 2500 : fault == 3 ? 6000 : model_random(100);
		event->partition = fault == 4 ? (int) model_random(5) : RECORD_ANY_PARTITION;
		event->timestamp_ms = fault == 5 ? 1000 : RECORD_COMMIT_TIME;
		event->is_serialized = event->size > 0 && frame_odds && model_random(frame_odds) == 0;
		event->is_misfit = event->is_serialized && fault == 6;
	}
	model.registry_is_slow = model_random(4) == 0;
}

static void
draw_limits(void)
{
	for (int i = 0; i < MODEL_TOPICS; i++)
	{
		model.topics[i].needs_key = model_random(2);
		model.topics[i].limits_hidden = model_random(3) == 0;
		if (model_random(2))
			model.topics[i].batch_bytes = 400 + model_random(2000);
		if (model_random(3) == 0)
			model.topics[i].before_ms = 3000;
	}
}

static void
tell(Run *run, Message message)
{
	protocol_write(&run->to_sender, &message);
}

/* The store overwrites what is freed, so a sender that read it later would find no record. */
static void
let_go(Run *run, Event *event)
{
	if (event->stored.data)
		record_store_free(&run->store, (char *) event->stored.data, event->stored.length);
	event->stored = NULL_BYTES;
	event->in_ledger = false;
}

static void
let_all_go(Run *run)
{
	for (int i = 0; i < EVENTS; i++)
		let_go(run, &run->events[i]);
}

static void
read_from_confirmed(Run *run)
{
	ledger_init(&run->ledger, run->confirmed, (EventId){0});
	for (run->next = 0;
		 run->next < EVENTS && run->events[run->next].id.commit_lsn < run->confirmed;)
		run->next++;
	run->provisional = false;
	run->last_commit = 0;
	run->state = STREAMING;
}

static void
start_sender(Run *run)
{
	if (run->session)
	{
		model_kill(run->session);
		run->restarts++;
	}
	byte_queue_free(&run->to_sender);
	run->session = memory_zeroed(1, sizeof(Session));
	run->session->store = (Bytes){run->store.base, STORE_BYTES};
	run->state = AWAITING_START;
	tell(run, (Message){MESSAGE_CONFIGURE, .configure = run->configuration});
	for (int i = 0; i < MODEL_TOPICS; i++)
		if (run->heard[i].reports > 0)
		{
			const char name = (char) ('0' + i);

			tell(run, (Message){MESSAGE_WATCH, .watched = {{&name, 1}, run->heard[i].extent}});
		}
}

static void
take_watched(Run *run, const Watched *watched)
{
	Heard *heard = &run->heard[watched->topic.data[0] - '0'];
	Bytes ends = watched->extent.ends;

	EXPECT(heard->is_captured && ends.length <= sizeof(heard->ends));
	heard->extent = (Extent){{memcpy(heard->ends, ends.data, ends.length), ends.length},
							 watched->extent.removed};
	heard->has_policy = watched->has_policy;
	heard->policy = watched->policy;
	heard->losses[watched->loss]++;
	heard->reports++;
}

static void
take_troubles(Run *run, Bytes troubles)
{
	Unpacker pairs = unpacker_of(troubles);
	Bytes topic, text;

	if (troubles.data)
		memset(run->troubles, 0, sizeof(run->troubles));
	while (unpack_header(&pairs, &topic, &text))
		snprintf(run->troubles[topic.data[0] - '0'], sizeof(*run->troubles), "%.*s",
				 (int) ((char *) memchr(text.data, '.', text.length) - text.data), text.data);
}

static void
send_position(Run *run, MessageType type, uint64_t commit_lsn)
{
	char text[32];

	snprintf(text, sizeof(text), "%llu", (unsigned long long) commit_lsn);
	tell(run, (Message){type, .position = bytes_of(text)});
}

static void
settle(Run *run, uint32_t ticket)
{
	EXPECT(ticket < EVENTS && run->events[ticket].in_ledger && run->state == STREAMING);
	let_go(run, &run->events[ticket]);
	ledger_settle(&run->ledger, &run->events[ticket].entry);
}

static void
take_rejection(Run *run, const Rejection *rejection, bool is_final)
{
	Event *event = &run->events[rejection->ticket];

	EXPECT(is_bad(event) || event->may_be_skipped);
	EXPECT(rejection->verdict.cause != CAUSE_AGED_TIMESTAMP);
	EXPECT(is_final || run->configuration.hold_rejected);
	if (is_final)
	{
		EXPECT(!run->configuration.hold_rejected || event->may_be_skipped);
		event->dead = true;
		settle(run, rejection->ticket);
	}
	else if (model_random(3) > 0)
	{
		event->may_be_skipped = true;
		tell(run, (Message){MESSAGE_SKIP, .skip = event->id});
	}
}

static void
take_position(Run *run)
{
	uint64_t reached = strtoull(model.position, NULL, 10);

	if (run->state == AWAITING_LOOK)
		tell(run, (Message){.type = MESSAGE_TAKE_ID});
	else
	{
		run->confirmed = MAX(run->confirmed, reached + 1);
		send_position(run, MESSAGE_CLAIM, reached);
	}
	run->state++;
}

static void
take(Run *run, const Message *message)
{
	Unpacker tickets;

	switch (message->type)
	{
		case MESSAGE_STARTED:
		case MESSAGE_REWIND:
			let_all_go(run);
			run->state = AWAITING_LOOK;
			if (is_exactly_once(run))
				tell(run, (Message){.type = MESSAGE_READ_POSITION});
			else
				read_from_confirmed(run);
			break;
		case MESSAGE_POSITION:
			take_position(run);
			break;
		case MESSAGE_DELIVERED:
			for (tickets = unpacker_of(message->delivered.tickets); tickets.left > 0;)
				settle(run, unpack_uint32(&tickets));
			run->provisional = is_exactly_once(run);
			break;
		case MESSAGE_REJECTED:
		case MESSAGE_BLOCKED:
			take_rejection(run, &message->rejection, message->type == MESSAGE_REJECTED);
			break;
		case MESSAGE_WATCHED:
			take_watched(run, &message->watched);
			break;
		case MESSAGE_STATUS:
			take_troubles(run, message->status.topic_troubles);
			break;
		case MESSAGE_SEALED:
			send_position(run, MESSAGE_WRITE_POSITION, message->commit_lsn);
			break;
		case MESSAGE_COMMITTED:
			if (run->state == AWAITING_CLAIM)
				read_from_confirmed(run);
			run->provisional = false;
			run->confirmed = run->ledger.done.resume_lsn;
			break;
		default:
			break;
	}
}

static void
send_event(Run *run, Event *event)
{
	static char payload[6000];
	char topic = (char) ('0' + event->topic);
	RecordMessage record = {
		.ticket = (uint32_t) (event - run->events),
		.id = event->id,
		.commit_time_ms = START_MS,
		.record = {.topic = {&topic, 1},
				   .key = event->key ? (Bytes){&event->key, 1} : NULL_BYTES,
				   .value = {payload, event->size},
				   .serialization = event->is_serialized ? SERIALIZE_JSON_SCHEMA : SERIALIZE_NONE,
				   .kind = run->heard[event->topic].is_captured ? RECORD_OF_CAPTURED_ROW
																: RECORD_OF_OUTBOX,
				   .partition = event->partition,
				   .timestamp_ms = event->timestamp_ms}};
	Message message;
	Bytes *bytes = &message.record.bytes;
	char *room;

	memset(payload, event->is_misfit ? 'x' : '1', event->size);
	event->in_ledger = true;
	ledger_add(&run->ledger, &event->entry, event->id);
	run->last_commit = event->id.commit_lsn;
	message = model_record_message(&record);
	if (model_random(8) > 0 && (room = record_store_take(&run->store, bytes->length)))
	{
		event->stored = (Bytes){memcpy(room, bytes->data, bytes->length), bytes->length};
		message.record.offset = (uint32_t) (room - run->store.base);
		bytes->data = NULL;
	}
	tell(run, message);
}

static void
read_stream(Run *run)
{
	for (uint64_t left = model_random(40);
		 left > 0 && run->next < EVENTS && run->ledger.unsettled.length < run->buffer; left--)
	{
		Event *event = &run->events[run->next++];

		if (!event->dead)
			send_event(run, event);
		if (run->next == EVENTS || event[1].id.commit_lsn != event->id.commit_lsn)
			ledger_add_resume_point(&run->ledger, event->id.commit_lsn + 1);
	}
	tell(run, (Message){MESSAGE_PROGRESS,
						.progress = {.backlog = run->next < EVENTS,
									 .commit_ended = run->next == EVENTS ||
													 run->events[run->next].id.commit_lsn !=
														 run->last_commit}});
	if (!run->provisional)
		run->confirmed = run->ledger.done.resume_lsn;
}

/* The promises that must hold at every moment. */
static void
check_log(Run *run)
{
	bool all_or_none = is_exactly_once(run) && run->checked < model.log_length;

	for (; run->checked < model.log_length; run->checked++)
	{
		const ModelEntry *entry = &model.log[run->checked];
		const Event *event = &run->events[entry->event];
		int *newest = &run->newest[entry->topic][entry->partition];

		EXPECT(entry->topic == event->topic);
		EXPECT(event->partition >= 0
				   ? entry->partition == event->partition
				   : !event->key ||
						 entry->partition == event->key % model.topics[event->topic].partitions);
		EXPECT(!is_exactly_once(run) || (run->copies[entry->event] == 0 && !event->dead));

		/* An event that is skipped gives up its place, even if the word of that is then lost. */
		if (run->copies[entry->event]++ == 0 && !event->may_be_skipped)
		{
			EXPECT(entry->event >= *newest);
			*newest = entry->event;
		}
	}
	for (int i = 0; i < EVENTS; i++)
	{
		const Event *event = &run->events[i];

		if (event->id.commit_lsn < run->confirmed ||
			(all_or_none && event->id.commit_lsn <= strtoull(model.position, NULL, 10)))
			EXPECT(run->copies[i] > 0 || event->dead);
		else if (!all_or_none)
			break;
		else
			EXPECT(run->copies[i] == 0);
	}
}

static void
step(Run *run)
{
	Message message;
	bool failed = false;

	run->now += MILLISECONDS(1 + model_random(20));
	model.wall_ms = START_MS + (run->now - SECONDS(1000)) / 1000;
	session_set_time(run->session, run->now, model.wall_ms);
	while (model_random(50) > 0 &&
		   protocol_read(&run->to_sender, TO_SENDER, &message) == READ_MESSAGE)
		EXPECT(session_take(run->session, &message));
	session_work(run->session);
	model_step();
	while (model_random(10) > 0 &&
		   protocol_read(&run->session->dispatch.replies.out, TO_RELAY, &message) == READ_MESSAGE)
	{
		take(run, &message);
		failed |= message.type == MESSAGE_FAILED;
	}
	if (run->state == STREAMING)
		read_stream(run);
	check_log(run);
	if (failed)
		start_sender(run);
}

static void
skip_topic(Run *run, int topic)
{
	for (int i = 0; i < EVENTS; i++)
		run->events[i].may_be_skipped |= run->events[i].topic == topic;
	tell(run, (Message){MESSAGE_SKIP_TOPIC, .topic = {&(char){(char) ('0' + topic)}, 1}});
}

static void
make_trouble(Run *run)
{
	ModelTopic *topic = &model.topics[model_random(MODEL_TOPICS)];
	bool *conditions[] = {
		&model.down,		   &topic->missing,
		&topic->hidden,		   &topic->read_only,
		&topic->not_creatable, &topic->leaderless[model_random(MODEL_PARTITIONS)]};
	bool *condition = conditions[model_random(COUNT_OF(conditions))];

	if (model_random(*condition ? 6 : 40) == 0)
		*condition = !*condition;
	if (model_random(400) == 0)
		start_sender(run);
	if (model_random(1500) == 0 && run->state == STREAMING)
		skip_topic(run, (int) model_random(MODEL_TOPICS));
}

static void
mend(void)
{
	model.down = false;
	model.fault_odds = 0;
	for (int i = 0; i < MODEL_TOPICS; i++)
	{
		model.topics[i].missing = model.topics[i].hidden = model.topics[i].read_only = false;
		model.topics[i].being_made = false;
		memset(model.topics[i].leaderless, 0, sizeof(model.topics[i].leaderless));
	}
}

static Run *
new_run(SenderMode mode, int bad_odds)
{
	Run *run = memory_zeroed(1, sizeof(Run));

	model_reset(unit_random(UINT32_MAX));
	run->configuration = (Configure){.mode = mode, .position_topic = bytes_of("positions")};
	EXPECT(record_store_open(&run->store, STORE_BYTES));
	run->buffer = 5 + model_random(EVENTS);
	run->now = SECONDS(1000);
	draw_events(run, bad_odds);
	return run;
}

static bool
is_done(const Run *run)
{
	return run->confirmed > run->events[EVENTS - 1].id.commit_lsn;
}

static void
finish(Run *run)
{
	mend();
	for (int steps = 0; steps < MOST_STEPS && !is_done(run); steps++)
		step(run);
	EXPECT(is_done(run));
}

static void
end_run(Run *run)
{
	model_kill(run->session);
	byte_queue_free(&run->to_sender);
	record_store_close(&run->store);
	free(run);
}

static void
run_with_faults(SenderMode mode)
{
	for (int i = 0; i < RUNS; i++)
	{
		Run *run = new_run(mode, 1 + (int) unit_random(40));

		run->configuration.hold_rejected = model_random(4) == 0;
		run->configuration.new_topics =
			(NewTopics){model_random(2), 1, 1, 1 + (uint32_t) model_random(20), NULL_BYTES};
		model.fault_odds = 10 + (int) model_random(200);
		draw_limits();

		/* In some runs, more partitions hold records than can have their turn at once. */
		for (int topic = 0; topic < MODEL_TOPICS && i % 4 == 0; topic++)
			model.topics[topic].partitions = 10;
		for (int topic = 0; topic < MODEL_TOPICS; topic++)
			run->heard[topic].is_captured = model_random(2);
		start_sender(run);
		for (int steps = 0; steps < TROUBLED_STEPS && !is_done(run); steps++)
		{
			make_trouble(run);
			step(run);
		}
		finish(run);
		end_run(run);
	}
}

TEST(at_least_once_keeps_its_promises_under_faults)
{
	run_with_faults(MODE_AT_LEAST_ONCE);
}

TEST(exactly_once_keeps_its_promises_under_faults)
{
	run_with_faults(MODE_EXACTLY_ONCE);
}

TEST(rejected_records_cost_no_restart)
{
	for (int i = 0; i < RUNS; i++)
	{
		Run *run = new_run(i % 2 ? MODE_EXACTLY_ONCE : MODE_AT_LEAST_ONCE, 1 + i % 30);

		draw_limits();
		start_sender(run);
		finish(run);
		EXPECT(run->restarts == 0);
		for (int number = 0; number < EVENTS; number++)
			EXPECT(run->copies[number] == !is_bad(&run->events[number]));
		end_run(run);
	}
}

TEST(a_limit_that_can_be_read_is_met_once)
{
	for (int i = 0; i < 20; i++)
	{
		Run *run = new_run(i % 2 ? MODE_EXACTLY_ONCE : MODE_AT_LEAST_ONCE, 0);

		model.topics[0].needs_key = true;
		for (int number = 0; number < EVENTS; number += 2)
			run->events[number].key = 0;
		start_sender(run);
		finish(run);
		EXPECT(model.refusals == 1);
		end_run(run);
	}
}

TEST(a_stuck_topic_or_partition_holds_up_no_other)
{
	for (int i = 0; i < 40; i++)
	{
		Run *run = new_run(MODE_AT_LEAST_ONCE, 0);

		run->buffer = EVENTS;
		model.registry_is_slow = false;
		model.topics[0].missing = model.topics[1].hidden = model.topics[3].read_only = true;
		model.topics[2].leaderless[1] = true;
		start_sender(run);
		for (int steps = 0; steps < 500; steps++)
			step(run);
		for (int number = 0; number < EVENTS; number++)
		{
			const Event *event = &run->events[number];

			EXPECT(run->copies[number] ==
				   (event->topic == 4 || (event->topic == 2 && event->key % 3 != 1)));
		}
		EXPECT_TEXT(run->troubles[0], "topic \"0\" does not exist");
		EXPECT_TEXT(run->troubles[1], "not authorized to write to topic \"1\"");
		EXPECT_TEXT(run->troubles[3], "not authorized to write to topic \"3\"");
		EXPECT(!run->troubles[2][0] && !run->troubles[4][0]);
		finish(run);
		end_run(run);
	}
}

TEST(missing_topics_are_created_in_either_mode)
{
	for (int i = 0; i < 40; i++)
	{
		Run *run = new_run(i % 2 ? MODE_EXACTLY_ONCE : MODE_AT_LEAST_ONCE, 0);

		run->configuration.missing_topic_timeout_ms = 1;
		run->configuration.new_topics = (NewTopics){true, 1, 1, MODEL_TOPICS, NULL_BYTES};
		for (int topic = 0; topic < MODEL_TOPICS; topic++)
			model.topics[topic].missing = true;
		start_sender(run);
		for (int steps = 0; steps < MOST_STEPS && !is_done(run); steps++)
		{
			model.controller.hangs = i % 4 < 2 && steps < 500;
			step(run);
		}
		EXPECT(is_done(run) && run->restarts == 0 && model.controller.created == MODEL_TOPICS);
		end_run(run);
	}
}

TEST(only_a_brokers_word_makes_a_topic_missing)
{
	for (int i = 0; i < 40; i++)
	{
		Run *run = new_run(i % 2 ? MODE_EXACTLY_ONCE : MODE_AT_LEAST_ONCE, 0);
		bool stays_missing = i % 4 < 2;

		run->configuration.missing_topic_timeout_ms = 4000;
		model.topics[0].missing = model.topics[1].hidden = model.topics[2].being_made = true;
		for (int number = 0; number < EVENTS; number++)
			run->events[number].may_be_skipped = stays_missing && run->events[number].topic == 0;
		start_sender(run);
		for (int steps = 0; steps < 1000; steps++)
		{
			model.down = steps > 100 && !stays_missing;
			step(run);
		}
		mend();
		model.topics[0].missing = stays_missing;
		for (int steps = 0; steps < MOST_STEPS && !is_done(run); steps++)
			step(run);
		EXPECT(is_done(run) && run->restarts == 0);
		end_run(run);
	}
}

static Run *
new_captured_run(int number, int bad_odds)
{
	Run *run = new_run(number % 2 ? MODE_EXACTLY_ONCE : MODE_AT_LEAST_ONCE, bad_odds);

	for (int topic = 0; topic < MODEL_TOPICS; topic++)
		run->heard[topic].is_captured = true;
	return run;
}

static void
pass_time(Run *run, int64_t microseconds)
{
	for (Instant until = run->now + microseconds; run->now < until;)
		step(run);
}

static int
count_losses(const Heard *heard)
{
	return heard->losses[LOSS_EXPIRED] + heard->losses[LOSS_DELETED] + heard->losses[LOSS_REMADE];
}

TEST(watch_finds_no_loss_where_there_is_none)
{
	for (int i = 0; i < RUNS / 2; i++)
	{
		Run *run = new_captured_run(i, 1 + (int) unit_random(40));

		model.fault_odds = 10 + (int) model_random(200);
		draw_limits();
		start_sender(run);
		for (int steps = 0; steps < TROUBLED_STEPS / 2; steps++)
		{
			ModelTopic *topic = &model.topics[model_random(MODEL_TOPICS)];

			make_trouble(run);
			for (int number = 0; number < MODEL_TOPICS; number++)
				model.topics[number].missing = false;

			/* Another producer writes, and a broker that compacts moves a first offset. */
			topic->ends[0] += model_random(20) == 0;
			if (topic->needs_key && !topic->limits_hidden && topic->starts[0] + 20 < topic->ends[0])
				topic->starts[0]++;
			step(run);
		}
		finish(run);
		for (int topic = 0; topic < MODEL_TOPICS; topic++)
			EXPECT(count_losses(&run->heard[topic]) == 0);
		end_run(run);
	}
}

static bool
has_heard_of_records(const Heard *heard)
{
	for (Unpacker ends = unpacker_of(heard->extent.ends); ends.left > 0;)
		if (unpack_uint64(&ends) > 0)
			return true;
	return false;
}

/* At any moment of a run or after it, while a sender runs or between two, with or without a gap. */
TEST(watch_finds_each_remade_topic_once)
{
	for (int i = 0; i < RUNS / 2; i++)
	{
		Run *run = new_captured_run(i, 0);
		int remade = (int) model_random(MODEL_TOPICS);
		const Heard *heard = &run->heard[remade];
		bool sender_is_down = model_random(3) == 0;

		run->buffer = 5 + model_random(20);
		start_sender(run);
		while (!has_heard_of_records(heard))
			step(run);
		pass_time(run, MILLISECONDS(model_random(model_random(2) ? 500 : 8000)));
		if (sender_is_down)
			start_sender(run);
		model_delete_topic(remade);
		model.topics[remade].needs_key = true;
		pass_time(run, model_random(2) ? 0 : MILLISECONDS(model_random(9000)));
		model.topics[remade].missing = false;
		finish(run);
		pass_time(run, SECONDS(9));
		for (int topic = 0; topic < MODEL_TOPICS; topic++)
			EXPECT(count_losses(&run->heard[topic]) == (topic == remade));
		EXPECT(heard->losses[LOSS_EXPIRED] == 0);
		EXPECT(heard->has_policy && heard->policy == POLICY_COMPACT);
		end_run(run);
	}
}

TEST(watch_tells_of_expiry_and_is_otherwise_quiet)
{
	Run *run = new_captured_run(0, 0);
	int reports = 0, looks;

	model.topics[1].needs_key = model.topics[3].needs_key = model.topics[4].limits_hidden = true;
	start_sender(run);
	finish(run);
	pass_time(run, SECONDS(6));
	for (int topic = 0; topic < MODEL_TOPICS; topic++)
		reports += run->heard[topic].reports;
	EXPECT(reports <= MODEL_TOPICS * 10);
	looks = model.looks;
	pass_time(run, SECONDS(60));
	EXPECT(model.looks - looks >= 10 && model.looks - looks <= 13);
	for (int topic = 0; topic < MODEL_TOPICS; topic++)
		reports -= run->heard[topic].reports;
	EXPECT(reports == 0);

	/* Topic 1 is compacted and keeps some records. Topic 3 is compacted and keeps none. */
	model.topics[0].starts[0] = model.topics[1].starts[0] = model.topics[4].starts[1] = 1;
	model.topics[3].starts[0] = model.topics[3].ends[0];
	start_sender(run);
	pass_time(run, SECONDS(12));
	for (int topic = 0; topic < MODEL_TOPICS; topic++)
	{
		EXPECT(run->heard[topic].losses[LOSS_EXPIRED] == (topic != 1 && topic != 2));
		EXPECT(count_losses(&run->heard[topic]) == run->heard[topic].losses[LOSS_EXPIRED]);
		tell(run, (Message){MESSAGE_UNWATCH, .topic = {&(char){(char) ('0' + topic)}, 1}});
	}
	pass_time(run, SECONDS(1));
	looks = model.looks;
	pass_time(run, SECONDS(20));
	EXPECT(model.looks == looks && !run->session->dispatch.watch.has_client);
	end_run(run);
}
