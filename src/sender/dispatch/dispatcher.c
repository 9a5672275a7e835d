/*
 * The entry points that the session and the transactions call. There is no timer for each topic: a
 * *sweep* over the topics that hold records looks at all their deadlines.
 */
#include <arpa/inet.h>
#include <stdio.h>

#include "sender/dispatch/creation.h"
#include "sender/dispatch/dispatcher.h"
#include "sender/dispatch/metadata.h"
#include "sender/dispatch/recovery.h"
#include "sender/dispatch/replies.h"
#include "sender/dispatch/serializer.h"
#include "sender/dispatch/watch.h"
#include "sender/memory.h"

/* Sweeps get rarer as topics get many, so that they take a bounded share of the loop's time. */
#define SWEEP_US MILLISECONDS(20)
#define SWEEP_US_PER_TOPIC 20
#define MOST_SWEEP_US SECONDS(1)

/* A missing topic is not reported for this long, since a broker may be creating it on demand. */
#define QUIET_US SECONDS(2)

void
dispatcher_init(Dispatch *dispatch, const Config *config, Failure *failure)
{
	dispatch->config = config;

	dispatch->failure = failure;
	pool_init(&dispatch->pool, config, failure);
}

HeldRecord *
dispatcher_receive(Dispatch *dispatch, const RecordMessage *message)
{
	HeldRecord *record = topics_hold(&dispatch->topics, message);
	bool is_captured = message->record.kind != RECORD_OF_OUTBOX;

	if (!record->topic->watched && (is_captured || record->topic->held == 1))
		watch_note_record(dispatch, record->topic, is_captured);
	metadata_note_record(dispatch, record, false);
	return record;
}

Partition *
dispatcher_admit(Dispatch *dispatch, HeldRecord *record)
{
	Partition *partition;

	if (record->unserialized && !record->topic->unserialized.first)
		serializer_try(dispatch, record);
	topics_admit(&dispatch->topics, record);
	if (record->is_queued_unserialized)
	{
		if (record->topic->unserialized.length == 1)
			serializer_advance(dispatch, record->topic);
		return NULL;
	}
	partition = record->partition;
	metadata_note_record(dispatch, record, true);
	return partition;
}

void
dispatcher_poll(Dispatch *dispatch, const ProduceMessage *own)
{
	for (ChainLink *link = dispatch->pool.members.first; link; link = link->next)
	{
		PoolMember *member = CHAIN_MEMBER(PoolMember, link, link);
		ProduceMessage *message;

		while ((message = producer_poll(member->producer)))
		{
			member->in_flight--;
			if (message != own)
				recovery_take_report(dispatch, member, (HeldRecord *) message);
			else if (message->outcome != OUTCOME_OK)
				recovery_give_up(dispatch, member, false);
		}
	}
}

static void
sweep(Dispatch *dispatch)
{
	Topics *topics = &dispatch->topics;
	size_t obstructed = 0;

	for (ChainLink *link = topics->busy.first, *next; link; link = next)
	{
		next = link->next;
		serializer_advance(dispatch, TOPIC_OF(link));
	}
	for (ChainLink *link = topics->busy.first; link; link = link->next)
		obstructed += topic_is_obstructed(TOPIC_OF(link));
	dispatch->obstructed_topics = obstructed;
	creation_review(dispatch);
	for (ChainLink *link = topics->busy.first; link; link = link->next)
	{
		Topic *topic = TOPIC_OF(link);

		metadata_review(dispatch, topic);
		for (int32_t i = 0; i < topic->partition_count; i++)
			if (topic->partitions[i] && topic->partitions[i]->in_flight == 0)
				topics_wake(topics, topic->partitions[i]);
	}
	topics_tend_idle(topics, &dispatch->pool, dispatch->config, dispatch->now);
	dispatch->sweep_at =
		dispatch->now +
		MIN(SWEEP_US + (int64_t) topics_count(topics) * SWEEP_US_PER_TOPIC, MOST_SWEEP_US);
}

void
dispatcher_tend(Dispatch *dispatch)
{
	creation_work(dispatch);
	metadata_work(dispatch);
	serializer_take_answers(dispatch);
	watch_work(dispatch);
	if (dispatch->now >= dispatch->sweep_at)
		sweep(dispatch);
	pool_tend(&dispatch->pool, dispatch->now);
}

int64_t
dispatcher_rest_us(const Dispatch *dispatch)
{
	if (dispatch->topics.busy.first)
		return MIN(MAX(dispatch->sweep_at - dispatch->now, 0), SWEEP_US);
	return pool_main(&dispatch->pool) ? MOST_SWEEP_US : SWEEP_US;
}

static void
skip_record(void *argument, HeldRecord *record)
{
	Dispatch *dispatch = argument;

	if (!record->in_flight)
		replies_reject_skipped(dispatch, record);
	else if (!record->skipped)
	{
		record->skipped = true;
		dispatch->skipped++;
	}
}

void
dispatcher_skip(Dispatch *dispatch, const EventId *id)
{
	HeldRecord *record = dispatch->blocked;

	if (!record || event_id_compare(&record->message.id, id) != 0)
		return;
	if (record->partition)
		record->partition->retry_at = 0;
	skip_record(dispatch, record);
}

void
dispatcher_skip_topic(Dispatch *dispatch, Topic *topic)
{
	topics_visit(topic, skip_record, dispatch);
	for (int32_t i = 0; i < topic->partition_count; i++)
		if (topic->partitions[i])
			topic->partitions[i]->retry_at = 0;
	recovery_recall(dispatch, topic);
}

static void
drop_record(void *dispatch, HeldRecord *record)
{
	replies_drop(dispatch, record);
}

void
dispatcher_drop_all(Dispatch *dispatch)
{
	ChainLink *next;

	assert(dispatch->topics.in_flight == 0);
	for (ChainLink *link = dispatch->topics.busy.first; link; link = next)
	{
		Topic *topic = TOPIC_OF(link);

		next = link->next;
		topics_visit(topic, drop_record, dispatch);
	}
}

static Partition *
take_withdrawn_partition(Topic *topic)
{
	Partition *found = NULL;

	for (int32_t i = 0; i < topic->partition_count; i++)
		if (topic->partitions[i] && topic->partitions[i]->withdrawn)
			(found = topic->partitions[i])->withdrawn = false;
	return found;
}

void
dispatcher_note_abort(Dispatch *dispatch, bool denied)
{
	Partition *suspect = NULL, *found;
	size_t suspects = 0;

	for (ChainLink *link = dispatch->topics.busy.first; link; link = link->next)
		if ((found = take_withdrawn_partition(TOPIC_OF(link))) && denied)
		{
			suspect = found;
			suspect->window = suspect->suspects = 1;
			suspects++;
		}
	if (suspects == 1)
		recovery_note_denial(dispatch, suspect);
	dispatch->damage = DAMAGE_NONE;
	dispatch->pool.roles[ROLE_MAIN].member->epoch = ++dispatch->pool.generations;
	sweep(dispatch);
}

static bool
is_stuck(const Dispatch *dispatch, const Topic *topic, int64_t patience_us)
{
	return topic_is_obstructed(topic) && (topic->state != TOPIC_MISSING || topic->schema_trouble ||
										  dispatch->now - topic->obstacle_since >= patience_us);
}

static const HeldRecord *
first_obstructed(const Dispatch *dispatch, int64_t patience_us)
{
	const HeldRecord *first = NULL;

	for (ChainLink *link = dispatch->topics.busy.first; link; link = link->next)
	{
		const Topic *topic = TOPIC_OF(link);
		const HeldRecord *record;

		if (is_stuck(dispatch, topic, patience_us) && (record = topics_first_record(topic)) &&
			(!first || record->sequence < first->sequence))
			first = record;
	}
	return first;
}

const HeldRecord *
dispatcher_stuck_record(const Dispatch *dispatch, int64_t patience_us)
{
	const HeldRecord *blocked = dispatch->blocked;
	const HeldRecord *first =
		dispatch->obstructed_topics > 0 ? first_obstructed(dispatch, patience_us) : NULL;

	return first && !(blocked && blocked->sequence < first->sequence) ? first : blocked;
}

/* The message of a code, followed by advice. */
#define DESCRIBE(name, advice, ...)                                                                \
	(snprintf(text, size, problem_format_##name, __VA_ARGS__), append(text, size, advice),         \
	 PROBLEM_##name)

static void
append(char *text, size_t size, const char *more)
{
	snprintf(text + strlen(text), size - strlen(text), "%s", more);
}

static ProblemCode
describe_obstacle(const Dispatch *dispatch, const Topic *topic, char *text, size_t size)
{
	char remedy[ADMIN_WORDS_SIZE + 128] =
		"Create it, or set pglsn_kafka.new_topics to have it created, or "
		"pglsn_kafka.missing_topic_timeout to stop waiting for it.";
	char skip[TOPIC_MAX_LENGTH + 80], advice[sizeof(remedy) + sizeof(skip) + 256];
	char others[64] = "";
	char limit[128];

	snprintf(skip, sizeof(skip),
			 "SELECT pglsn_kafka.skip_topic('%s') makes dead letters of its events.", topic->name);
	if (topic->schema_trouble)
	{
		snprintf(advice, sizeof(advice), "%s %s",
				 topic->state == TOPIC_MISSING ? " The topic does not exist either." : "", skip);
		return DESCRIBE(TOPIC_AWAITS_SCHEMA, advice, topic->name, topic->schema_trouble);
	}
	if (topic->state != TOPIC_MISSING)
		strcpy(remedy, "Grant Describe and Write on it.");
	else if (dispatch->config->creates_topics)
		creation_describe(dispatch, topic, remedy, sizeof(remedy));
	if (dispatch->obstructed_topics > 1)
		snprintf(others, sizeof(others), " In all, %zu topics are missing or forbidden.",
				 dispatch->obstructed_topics);
	creation_describe_others(dispatch, topic, limit, sizeof(limit));
	snprintf(advice, sizeof(advice), ". %s %s%s%s", remedy, skip, others, limit);
	return topic->state == TOPIC_MISSING ? DESCRIBE(TOPIC_MISSING, advice, topic->name)
										 : DESCRIBE(TOPIC_FORBIDDEN, advice, topic->name);
}

ProblemCode
dispatcher_trouble(const Dispatch *dispatch, char *text, size_t size)
{
	Producer *cut_off = pool_find_outage(&dispatch->pool, dispatch->unreachable_at, dispatch->now);
	const HeldRecord *record;

	if (cut_off)
	{
		snprintf(text, size, problem_format_NO_BROKER, producer_last_error(cut_off));
		append(text, size, ". ");
		append(text, size, producer_outage_hint(cut_off, dispatch->now));
		return PROBLEM_NO_BROKER;
	}
	if ((record = first_obstructed(dispatch, QUIET_US)))
		return describe_obstacle(dispatch, record->topic, text, size);
	snprintf(text, size, "%s", dispatch->pool.last_failure);
	return text[0] && (dispatch->topics.admitted > 0 || !pool_main(&dispatch->pool))
			   ? dispatch->pool.last_failure_code
			   : PROBLEM_NONE;
}

static void
add_text(ByteQueue *out, const char *text)
{
	size_t length = strlen(text);
	char *room = memory_checked(byte_queue_reserve(out, sizeof(uint32_t) + length));

	memcpy(room, &(uint32_t){htonl((uint32_t) length)}, sizeof(uint32_t));
	memcpy(room + sizeof(uint32_t), text, length);
	out->end += sizeof(uint32_t) + length;
}

void
dispatcher_list_troubles(const Dispatch *dispatch, ByteQueue *out)
{
	char text[TROUBLE_TEXT_SIZE];

	for (ChainLink *link = dispatch->topics.busy.first;
		 link && byte_queue_length(out) < PROTOCOL_MOST_TO_RELAY / 4 * 3; link = link->next)
	{
		const Topic *topic = TOPIC_OF(link);

		if (!is_stuck(dispatch, topic, QUIET_US))
			continue;
		describe_obstacle(dispatch, topic, text, sizeof(text));
		add_text(out, topic->name);
		add_text(out, text);
	}
}
