/*
 * A running relay may have several troubles at once, and its state shows one. The order in
 * find_problem() puts a cause before its effects: a lost sender, an event that needs a person, what
 * the sender reports, and last a standstill that nobody has explained.
 *
 * Most troubles hold up one topic, and the others go on. So after each census every topic with
 * waiting events gets a problem of its own, for topic_stats. For example, topic A is missing and
 * topic B has no leader. The state names A, and topic_stats says of B that Kafka is silent. Once
 * their events fill the buffer, nothing is read for topic C either, and the state says that first.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "common/unpacker.h"
#include "relay/deliver/catalog_writer.h"
#include "relay/health.h"
#include "server/encoding.h"
#include "server/shared_lists.h"
#include "worker/report.h"

#define INTERVAL_US MILLISECONDS(100)
#define LOCK_US SECONDS(1)
#define STALL_US SECONDS(5)

static void
note_ages(Health *health, const Event *oldest, Instant now)
{
	if (!oldest || event_id_compare(&oldest->entry.id, &health->oldest_id) != 0)
	{
		health->oldest_id = oldest ? oldest->entry.id : (EventId){0};
		health->oldest_since = now;
	}
	if (!health->unreplicated ||
		!UPSTREAM_ASK(health->upstream, standby_wait, health->unreplicated))
	{
		health->unreplicated = UPSTREAM_ASK(health->upstream, wal_end);
		health->unreplicated_since = now;
	}
}

/* `topic` may be NULL. */
static Problem *
describe_silence(const Delivery *delivery, const char *topic)
{
	return PROBLEM(KAFKA_SILENT, topic ? psprintf(" a record for topic \"%s\"", topic) : "",
				   delivery->last_error[0] ? delivery->last_error : "no answer");
}

/* What keeps the stream from going on, or NULL. */
static Problem *
standby_wait(const Health *health, Instant now)
{
	return now - health->unreplicated_since > STALL_US
			   ? UPSTREAM_ASK(health->upstream, standby_wait, health->unreplicated)
			   : NULL;
}

/* Why things do not move, where the sender does not say, or NULL. */
static Problem *
stall(const Health *health, const Delivery *delivery, Instant now)
{
	const Event *oldest = buffer_oldest(delivery->buffer);
	int64 waited = now - health->oldest_since;
	Problem *obstacle;

	if (waited > LOCK_US && (obstacle = catalog_writer_obstacle()))
		return obstacle;

	if (oldest && oldest->state == EVENT_HELD &&
		(obstacle = rereads_obstacle(health->rereads, oldest->stored->topic, now)))
		return obstacle;
	if ((obstacle = standby_wait(health, now)))
		return obstacle;
	if (oldest && oldest->state == EVENT_STORING && waited > STALL_US)
		return PROBLEM(AWAITS_SYNCHRONOUS_STANDBYS);

	if (waited > STALL_US || MILLISECONDS(delivery->commit_age_ms) > STALL_US)
		return describe_silence(delivery, oldest ? oldest->stored->topic : NULL);
	return NULL;
}

/*
 * A blocked event is shown only once the events before it are delivered. Those may be waiting for
 * something else, such as a broker, and the advice to skip this one would hide that.
 */
static bool
is_in_front(const Delivery *delivery, const Event *event)
{
	const Event *oldest = buffer_oldest(delivery->buffer);

	return oldest == event ||
		   (delivery->exactly_once && oldest->entry.id.commit_lsn == event->entry.id.commit_lsn);
}

static Problem *
describe_blocked(const Event *event)
{
	char id[EVENT_ID_SIZE];

	event_id_format(&event->entry.id, id);
	return problem_hint(PROBLEM(EVENT_UNDELIVERABLE, id, event->reason),
						"%sSELECT pglsn_kafka.skip('%s') makes it a dead letter.",
						event->aged ? "" : "on_error is stop; ", id);
}

/* Whether other topics' events could pass those that have this problem, with at_least_once. */
static bool
is_of_one_topic(const Delivery *delivery, ProblemCode code)
{
	switch (code)
	{
		case PROBLEM_EVENT_UNDELIVERABLE:
			return !delivery->holds_rejected;
		case PROBLEM_TOPIC_MISSING:
		case PROBLEM_TOPIC_FORBIDDEN:
		case PROBLEM_TOPIC_AWAITS_SCHEMA:
		case PROBLEM_TOPIC_REFUSES_CLOCK:
		case PROBLEM_RECORD_NOT_TAKEN:
		case PROBLEM_KAFKA_SILENT:
		case PROBLEM_LONG_VALUE_LOCKED:
		case PROBLEM_LONG_VALUE_UNSEEN:
		case PROBLEM_TABLE_LOCKED:
		case PROBLEM_AWAITS_SYNCHRONOUS_STANDBYS:
			return true;
		default:
			return false;
	}
}

/* The problem to show, or NULL. */
static Problem *
find_problem(const Health *health, const Delivery *delivery, Instant now)
{
	const Event *blocked = delivery_blocked_event(delivery);

	if (delivery->loss[0])
		return problem_detail(PROBLEM(SENDER_LOST, delivery->loss), "Another takes its place.");
	if (blocked && is_in_front(delivery, blocked))
	{
		report_blocked_event(&blocked->entry.id);
		return describe_blocked(blocked);
	}
	if (delivery->trouble)
		return problem_new(delivery->trouble, delivery->trouble_text);
	return stall(health, delivery, now);
}

/* Says so where one topic's problem has stopped the other topics too. */
static Problem *
add_consequence(const Health *health, const Delivery *delivery, Problem *problem)
{
	if (!is_of_one_topic(delivery, problem->code))
		return problem;
	if (delivery->exactly_once)
		return problem->code == PROBLEM_KAFKA_SILENT || problem->detail
				   ? problem
				   : problem_detail(problem, "With exactly_once, all later commits wait too.");
	if (!health->filling_topic[0] || !buffer_is_full(delivery->buffer))
		return problem;
	if (problem->code == PROBLEM_EVENT_UNDELIVERABLE)
		return problem_detail(problem,
							  "All topics have stopped, because events for topic \"%s\" fill "
							  "pglsn_kafka.max_buffer.",
							  health->filling_topic);
	return problem_hint(problem_detail(PROBLEM(BUFFER_FULL, health->filling_topic),
									   "They wait for this reason: %s", health->filling_problem),
						"The other topics go on once that is mended, or for a while if you raise "
						"pglsn_kafka.max_buffer and reload.");
}

/* Gives the topics the problems that the sender has named. */
static void
note_named_problems(const Health *health, const Delivery *delivery)
{
	const Event *blocked = delivery_blocked_event(delivery);
	Unpacker troubles = unpacker_of(delivery->topic_troubles);
	TopicCount *count;
	Bytes topic, text;

	while (unpack_header(&troubles, &topic, &text))
		if (topic_is_legal(topic) &&
			(count = census_find(&health->census, pnstrdup(topic.data, topic.length))))
			count->problem = sender_link_text(&delivery->link, text);
	if (blocked && topic_is_legal(event_record(blocked).topic) &&
		(count = census_find(&health->census, blocked->stored->topic)))
		count->problem = problem_text(describe_blocked(blocked));
}

static Problem *
offer_skip(Problem *problem, const char *topic)
{
	return problem_hint(problem,
						"%s SELECT pglsn_kafka.skip_topic('%s') makes dead letters of its events.",
						problem->hint ? problem->hint : "", topic);
}

/*
 * Why a topic for which the sender names no problem does not move, or NULL. `lock` is what keeps
 * dead letters from being stored, or NULL.
 */
static const Problem *
topic_stall(const Health *health, const Delivery *delivery, const TopicCount *count,
			const Problem *lock, Instant now)
{
	int64 waited = now - count->first_since;
	Problem *obstacle;

	if (count->first_state == EVENT_HELD)
	{
		obstacle = rereads_obstacle(health->rereads, count->topic, now);
		return obstacle && !delivery->exactly_once ? offer_skip(obstacle, count->topic) : obstacle;
	}
	if (count->first_state == EVENT_STORING)
		return lock ? lock : waited > STALL_US ? PROBLEM(AWAITS_SYNCHRONOUS_STANDBYS) : NULL;
	if (waited <= STALL_US || health->holds_all || delivery->exactly_once ||
		strcmp(count->topic, OTHER_TOPICS) == 0)
		return NULL;
	if (delivery->trouble == PROBLEM_TOPIC_REFUSES_CLOCK ||
		delivery->trouble == PROBLEM_RECORD_NOT_TAKEN)
		return problem_new(delivery->trouble, delivery->trouble_text);
	return offer_skip(describe_silence(delivery, count->topic), count->topic);
}

static void
note_filling_topic(Health *health, const EventBuffer *buffer, const List *counts)
{
	const TopicCount *largest = NULL;

	health->filling_topic[0] = '\0';
	foreach_ptr(const TopicCount, count, counts)
	{
		if (!count->problem && strcmp(count->topic, OTHER_TOPICS) != 0)
			return;
		if (count->problem && (!largest || count->bytes > largest->bytes))
			largest = count;
	}
	if (!largest || !buffer_is_full(buffer))
		return;
	strlcpy(health->filling_topic, largest->topic, sizeof(health->filling_topic));
	strlcpy(health->filling_problem, largest->problem,
			pg_mbcliplen(largest->problem, (int) strlen(largest->problem), SHARED_ERROR_SIZE - 1) +
				1);
}

static void
show_topics(const Health *health, const Delivery *delivery, const List *counts, Instant now)
{
	const Problem *lock =
		counts && now - health->oldest_since > LOCK_US ? catalog_writer_obstacle() : NULL;
	WaitingTopic *next = palloc(sizeof(WaitingTopic) * list_length(counts));
	List *topics = NIL;

	note_named_problems(health, delivery);
	foreach_ptr(TopicCount, count, counts)
	{
		const Problem *stalled =
			count->problem ? NULL : topic_stall(health, delivery, count, lock, now);
		char problem[SHARED_ERROR_SIZE];

		if (stalled)
			count->problem = problem_text(stalled);
		if (count->problem)
			encoding_publish(problem, sizeof(problem), count->problem);
		*next = (WaitingTopic){count->topic, count->events, count->oldest_commit_at,
							   count->problem ? pstrdup(problem) : NULL, health->holds_all};
		topics = lappend(topics, next++);
	}
	shared_lists_set_waiting(report_entry, topics);
}

static void
show_whether_reading(bool is_reading)
{
	if (report_entry->status.is_reading == is_reading)
		return;
	shared_lock(LW_EXCLUSIVE);
	report_entry->status.is_reading = is_reading;
	shared_unlock();
}

static bool
is_time_to_check(const Health *health, const Delivery *delivery, Instant now)
{
	return now - health->checked_at >= INTERVAL_US || delivery->state == DELIVERY_RECOVERING ||
		   (report_entry->status.state == RELAY_STARTING && delivery->answered);
}

/* A new problem makes the census urgent, so that whoever sees it in the state finds its topic. */
static void
tend_census(Health *health, const Delivery *delivery, Instant now)
{
	bool is_urgent =
		health->has_new_problem || health->trouble_changes != delivery->trouble_changes;
	List *counts;

	if (!census_advance(&health->census, delivery->buffer, is_urgent, now, &counts))
		return;
	show_topics(health, delivery, counts, now);
	note_filling_topic(health, delivery->buffer, counts);
	health->trouble_changes = delivery->trouble_changes;
	health->has_new_problem = false;
}

static void
note_problem(Health *health, const Delivery *delivery, const Problem *problem)
{
	ProblemCode code = problem ? problem->code : PROBLEM_NONE;

	health->has_new_problem |= code != health->problem;
	health->problem = code;
	health->holds_all = delivery->state == DELIVERY_OFF ||
						(problem && (delivery->exactly_once || !is_of_one_topic(delivery, code)));
}

void
health_check(Health *health, const Delivery *delivery, Instant now, bool at_once)
{
	bool is_off = delivery->state == DELIVERY_OFF;
	Problem *problem;

	if (!at_once && !is_time_to_check(health, delivery, now))
	{
		tend_census(health, delivery, now);
		return;
	}
	health->checked_at = now;
	note_ages(health, buffer_oldest(delivery->buffer), now);
	problem = is_off ? NULL : find_problem(health, delivery, now);
	note_problem(health, delivery, problem);
	tend_census(health, delivery, now);
	show_whether_reading(!(problem || is_off) ||
						 !(buffer_is_full(delivery->buffer) || standby_wait(health, now)));
	if (is_off)
		report_no_brokers();
	else if (problem)
		report_problem(add_consequence(health, delivery, problem));
	else if (!delivery->answered)
		report_state(RELAY_STARTING, report_entry->status.last_error_at
										 ? NULL /* it stays on view */
										 : "waiting for a Kafka broker to answer");
	else if (report_entry->status.state != RELAY_STREAMING)
		report_state(RELAY_STREAMING, NULL);
}
