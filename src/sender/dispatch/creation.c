/*
 * The allowance's arithmetic, and the choice of topics for each request. One request is under way
 * at a time, through sender/kafka/admin.h.
 */
#include <inttypes.h>
#include <stdio.h>

#include "common/backoff.h"
#include "sender/dispatch/creation.h"
#include "sender/memory.h"

/*
 * The allowance is counted in units of which one topic costs DAY_US. Each microsecond then repays
 * max_per_day units, with no fractions.
 */
#define DAY_US SECONDS(86400)
#define RESERVED_PART 10

/* A controller refuses a whole request that has over 10,000 partitions. */
#define MOST_PARTITIONS_AT_ONCE 2000

#define SPREADING_US SECONDS(5) /* for a new topic to reach every broker */
#define MOST_BACKOFF_MS 5000
#define AFTER_FAILURE_US MILLISECONDS(100) /* bounds the refusals that a flood causes */
#define CLIENT_IDLE_US SECONDS(6)

#define LIMIT_WORDS "the rate limit of pglsn_kafka.new_topics"

static int64_t
capacity(const Dispatch *dispatch)
{
	return dispatch->config->topics_per_day * DAY_US;
}

static int64_t
spent_now(const Dispatch *dispatch)
{
	const Allowance *allowance = &dispatch->creator.allowance;
	int64_t elapsed = MIN(MAX(dispatch->now - allowance->at, 0), DAY_US);

	return MAX(
		MIN(allowance->spent, capacity(dispatch)) - elapsed * dispatch->config->topics_per_day, 0);
}

static void
spend(Dispatch *dispatch, int topics)
{
	dispatch->creator.allowance =
		(Allowance){MAX(spent_now(dispatch) + topics * DAY_US, 0), dispatch->now};
	assert(dispatch->creator.allowance.spent <= capacity(dispatch));
}

/* By how much the allowance falls short for this topic; not above 0 if it has room. */
static int64_t
shortfall(const Dispatch *dispatch, const Topic *topic)
{
	int64_t reserved = topic->held > 1 || pool_is_transactional(&dispatch->pool)
						   ? 0
						   : dispatch->config->topics_per_day / RESERVED_PART;

	return topic->creation.paid
			   ? 0
			   : spent_now(dispatch) + (reserved + 1) * DAY_US - capacity(dispatch);
}

/* Kafka and the relay make these themselves, with settings that they depend on. */
static bool
is_internal(const Dispatch *dispatch, const Topic *topic)
{
	return strncmp(topic->name, "__", 2) == 0 ||
		   strcmp(topic->name, dispatch->config->position_topic) == 0;
}

static bool
is_wanted(const Dispatch *dispatch, const Topic *topic)
{
	return topic->state == TOPIC_MISSING && topic->finding == FOUND_MISSING &&
		   topic->creation.state != CREATION_ASKED && !is_internal(dispatch, topic);
}

/*
 * Whether the topic was just created, so that a broker which calls it missing may not have heard
 * yet.
 */
static bool
is_spreading(const Dispatch *dispatch, const Topic *topic)
{
	return topic->creation.state == CREATION_ANSWERED && topic->creation.failures == 0 &&
		   topic->answer.at < topic->creation.retry_at;
}

/*
 * Whether the allowance keeps the topic from being created. What the running request has paid is
 * not counted, since it may yet be repaid.
 */
static bool
is_limited(const Dispatch *dispatch, const Topic *topic)
{
	return is_wanted(dispatch, topic) && !is_spreading(dispatch, topic) &&
		   shortfall(dispatch, topic) > dispatch->creator.at_stake * DAY_US;
}

/*
 * Topics that have not failed go first, and then those with more records. With transactions no
 * record passes an earlier one, so there the order of arrival is the best.
 */
static bool
goes_before(const Dispatch *dispatch, const Topic *topic, const Topic *other)
{
	if (topic->creation.retry_at != other->creation.retry_at)
		return topic->creation.retry_at < other->creation.retry_at;
	return !pool_is_transactional(&dispatch->pool) && topic->held > other->held;
}

/*
 * Picks up to `most` topics to create, best first. Without transactions the newest wins among
 * equals, so that a flood of topics does not hold up one that comes after it.
 */
static int
choose(Dispatch *dispatch, Topic **chosen, int most)
{
	const Chain *busy = &dispatch->topics.busy;
	bool in_order = pool_is_transactional(&dispatch->pool);
	int count = 0;

	dispatch->creator.limited_topics = 0;
	for (ChainLink *link = in_order ? busy->first : busy->last; link;
		 link = in_order ? link->next : link->previous)
	{
		Topic *topic = TOPIC_OF(link);
		int at;

		dispatch->creator.limited_topics += is_limited(dispatch, topic);
		if (!is_wanted(dispatch, topic) || is_spreading(dispatch, topic) ||
			topic->creation.retry_at > dispatch->now || shortfall(dispatch, topic) > 0)
			continue;
		for (at = count; at > 0 && goes_before(dispatch, topic, chosen[at - 1]); at--)
			if (at < most)
				chosen[at] = chosen[at - 1];
		if (at < most)
			chosen[at] = topic;
		count = MIN(count + 1, most);
	}
	return count;
}

static void
add_to_request(Dispatch *dispatch, Topic *topic)
{
	Creator *creator = &dispatch->creator;
	AdminTopic *asked = &creator->request.topics[creator->request.count];

	*asked = (AdminTopic){.compacted = topic->holds_state, .result = CREATE_UNSURE};
	strcpy(asked->name, topic->name);
	if ((creator->paid_now[creator->request.count++] = !topic->creation.paid))
	{
		spend(dispatch, 1);
		creator->at_stake++;
	}
	topic->creation.paid = true;
	topic->creation.state = CREATION_ASKED;
}

void
creation_review(Dispatch *dispatch)
{
	Creator *creator = &dispatch->creator;
	int most = MOST_PARTITIONS_AT_ONCE / MAX(dispatch->config->new_partitions, 1);
	Topic *chosen[ADMIN_MOST_TOPICS];
	int count;

	if (!dispatch->config->creates_topics || failure_is_set(dispatch->failure))
		return;
	count = choose(dispatch, chosen, MIN(MAX(most, 1), ADMIN_MOST_TOPICS));
	if (creator->request.call.started || dispatch->now - creator->failed_at < AFTER_FAILURE_US)
		return;
	if (count == 0 &&
		(creator->request.count == 0 || dispatch->now - creator->answered_at < CLIENT_IDLE_US))
		return;
	creator->request.count = 0;
	for (int i = 0; i < count; i++)
		if (shortfall(dispatch, chosen[i]) <= 0)
			add_to_request(dispatch, chosen[i]);
	creator->before_sequence = dispatch->topics.next_sequence;
	admin_start(dispatch->config, &creator->request);
}

static void
take_answer(Dispatch *dispatch, Topic *topic, const AdminTopic *answer)
{
	Creation *creation = &topic->creation;
	bool is_there = answer->result == CREATE_DONE || answer->result == CREATE_EXISTS;

	creation->state = CREATION_ANSWERED;
	creation->result = answer->result;
	creation->before_sequence = dispatch->creator.before_sequence;
	creation->failures = is_there ? 0 : creation->failures + 1;
	creation->retry_at =
		dispatch->now + (is_there ? SPREADING_US : backoff_us(creation->failures, MOST_BACKOFF_MS));
	creation->paid = answer->result == CREATE_UNSURE;
	free(creation->words);
	creation->words = is_there ? NULL : memory_string(bytes_of(answer->words));
	if (is_there)
		topics_want_lookup(&dispatch->topics, topic);
}

static bool
is_refusal(CreateResult result)
{
	return result == CREATE_DENIED || result == CREATE_INVALID || result == CREATE_REFUSED;
}

void
creation_work(Dispatch *dispatch)
{
	Creator *creator = &dispatch->creator;
	AdminRequest *request = &creator->request;

	if (!async_call_ends(&request->call))
		return;
	failure_take(dispatch->failure, &request->failure);
	for (int i = 0; i < request->count; i++)
	{
		const AdminTopic *answer = &request->topics[i];
		Topic *topic = topics_find(&dispatch->topics, bytes_of(answer->name));

		/*
		 * A topic that exists is repaid only if this request paid for it. Otherwise an earlier
		 * request of ours, which had no answer, may have created it.
		 */
		if (is_refusal(answer->result) || (answer->result == CREATE_EXISTS && creator->paid_now[i]))
			spend(dispatch, -1);
		if (is_refusal(answer->result) || answer->result == CREATE_UNSURE)
			creator->failed_at = dispatch->now;
		if (topic && topic->creation.state == CREATION_ASKED)
			take_answer(dispatch, topic, answer);
	}
	creator->at_stake = 0;
	creator->answered_at = dispatch->now;
	dispatch->sweep_at = 0;
}

void
creation_note_found(Topic *topic)
{
	free(topic->creation.words);
	topic->creation = (Creation){0};
}

bool
creation_has_failed(const Dispatch *dispatch, const HeldRecord *record, Bytes *reason)
{
	const Topic *topic = record->topic;
	const Creation *creation = &topic->creation;

	*reason = NULL_BYTES;
	if (!dispatch->config->creates_topics || is_internal(dispatch, topic))
		return true;
	if (is_limited(dispatch, topic))
		*reason = bytes_of(LIMIT_WORDS " is reached");
	else if (creation->state == CREATION_ANSWERED && is_refusal(creation->result) &&
			 record->sequence < creation->before_sequence)
		*reason = bytes_of(creation->words);
	return reason->data != NULL;
}

void
creation_describe(const Dispatch *dispatch, const Topic *topic, char *text, size_t size)
{
	const Creation *creation = &topic->creation;
	int64_t per_day = dispatch->config->topics_per_day;

	if (is_internal(dispatch, topic))
		snprintf(text, size, "pglsn_kafka.new_topics does not create internal topics.");
	else if (is_limited(dispatch, topic))
		snprintf(text, size,
				 "It waits for " LIMIT_WORDS ", max_per_day=%" PRId64
				 ", which has room again in %" PRId64 " s. If so many topics are intended, raise "
				 "that and reload; if not, set pglsn_kafka.missing_topic_timeout.",
				 per_day, shortfall(dispatch, topic) / per_day / SECONDS(1) + 1);
	else if (!creation->words)
		snprintf(text, size, "It is being created.");
	else if (creation->result == CREATE_UNSURE)
		snprintf(text, size, "Kafka has not confirmed creating it: %s. Check the controllers.",
				 creation->words);
	else
		snprintf(text, size, "Kafka refuses to create it: %s. %s, or create it yourself.",
				 creation->words,
				 creation->result == CREATE_DENIED ? "Grant Create on it"
												   : "Correct pglsn_kafka.new_topics");
}

void
creation_describe_others(const Dispatch *dispatch, const Topic *topic, char *text, size_t size)
{
	text[0] = '\0';
	if (dispatch->creator.limited_topics > 0 && !is_limited(dispatch, topic))
		snprintf(text, size, " Others wait for " LIMIT_WORDS ", max_per_day=%" PRId64 ".",
				 dispatch->config->topics_per_day);
}
