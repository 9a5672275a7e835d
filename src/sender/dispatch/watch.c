/*
 * From the top: the ends, and telling the relay of them; the list of topics; delivery reports; and
 * looks. One look is under way at a time, through sender/kafka/lookup.h, for up to 200 topics.
 */
#include <endian.h>
#include <search.h>

#include "common/unpacker.h"
#include "sender/dispatch/replies.h"
#include "sender/dispatch/watch.h"
#include "sender/memory.h"

/* Looks get rarer as topics get many: 2,000 with one partition each are looked at once a minute. */
#define LOOK_US SECONDS(5)
#define LOOK_US_PER_TOPIC MILLISECONDS(25)
#define LOOK_US_PER_PARTITION MILLISECONDS(5)
#define SECOND_LOOK_US SECONDS(2)

/* A broker logs each request that it denies. */
#define AFTER_DENIED_POLICY_US SECONDS(60)

#define WATCHED_OF(watched_link) CHAIN_MEMBER(WatchedTopic, link, watched_link)

static int64_t
add_up_to_most(int64_t a, int64_t b)
{
	return b > INT64_MAX - a ? INT64_MAX : a + b;
}

static void
raise_end(Watch *watch, WatchedTopic *topic, int32_t partition, int64_t offset)
{
	if (partition >= topic->partition_count)
	{
		topic->ends = memory_checked(realloc(topic->ends, sizeof(KnownEnd) * (partition + 1)));
		watch->partitions += (size_t) (partition + 1 - topic->partition_count);
		while (topic->partition_count <= partition)
			topic->ends[topic->partition_count++] = (KnownEnd){0};
	}
	if (offset <= topic->ends[partition].offset)
		return;
	topic->growth = add_up_to_most(topic->growth, offset - topic->ends[partition].offset);
	topic->ends[partition].offset = offset;
}

/* Whether a look has given the number of partitions. From then on, only a look raises it. */
static bool
is_counted(const WatchedTopic *topic)
{
	return topic->removed != REMOVED_UNKNOWN;
}

static void
forget_ends(Watch *watch, WatchedTopic *topic)
{
	watch->partitions -= (size_t) topic->partition_count;
	free(topic->ends);
	topic->ends = NULL;
	topic->partition_count = 0;
	topic->told_sum = topic->growth = 0;
	topic->removed = REMOVED_UNKNOWN;
}

/*
 * The relay stores what it hears, so it hears only when the ends have doubled. One partition's end
 * is enough to tell a new topic from the old one, and it need not be the latest.
 */
static bool
has_grown_enough(const WatchedTopic *topic)
{
	return topic->growth > topic->told_sum;
}

static void
count_as_told(WatchedTopic *topic)
{
	topic->told_sum = add_up_to_most(topic->told_sum, topic->growth);
	topic->growth = 0;
}

static void
tell(Dispatch *dispatch, WatchedTopic *topic, TopicLoss loss)
{
	size_t count = (size_t) topic->partition_count;
	uint64_t *ends = memory_zeroed(count, sizeof(uint64_t));

	for (size_t i = 0; i < count; i++)
		ends[i] = htobe64((uint64_t) topic->ends[i].offset);
	replies_add(&dispatch->replies,
				&(Message){MESSAGE_WATCHED,
						   .watched = {bytes_of(topic->name),
									   {{(char *) ends, count * sizeof(uint64_t)}, topic->removed},
									   loss,
									   topic->has_policy,
									   topic->policy}});
	free(ends);
	count_as_told(topic);
}

/*
 * For a topic that is another one now. Reports of the records that have arrived so far may still
 * bring the former topic's offsets. They need no watching: the loss covers them.
 */
static void
begin_anew(Dispatch *dispatch, WatchedTopic *topic)
{
	forget_ends(&dispatch->watch, topic);
	topic->from_sequence = dispatch->topics.next_sequence;
	topic->being_asked = topic->is_doubted = false;
}

static void
look_at(Watch *watch, WatchedTopic *topic, Instant when)
{
	topic->look_at = when;
	watch->look_at = MIN(watch->look_at, when);
}

static int
compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

static WatchedTopic *
find(const Watch *watch, const char *name)
{
	char **found = tfind(name, &watch->tree, compare_names);

	return found ? (WatchedTopic *) (*found - offsetof(WatchedTopic, name)) : NULL;
}

static void
link_topic(Dispatch *dispatch, Bytes name, WatchedTopic *watched)
{
	Topic *topic = topics_find(&dispatch->topics, name);

	if (topic)
		topic->watched = watched;
}

void
watch_add(Dispatch *dispatch, Bytes name, Extent extent)
{
	Watch *watch = &dispatch->watch;
	WatchedTopic *topic = memory_zeroed(1, sizeof(WatchedTopic) + name.length + 1);
	Unpacker ends = unpacker_of(extent.ends);

	memcpy(topic->name, name.data, name.length);
	if (find(watch, topic->name))
	{
		free(topic);
		return;
	}
	memory_checked(tsearch(topic->name, &watch->tree, compare_names));
	chain_append(&watch->topics, &topic->link);
	link_topic(dispatch, name, topic);
	while (ends.left > 0)
		raise_end(watch, topic, topic->partition_count, (int64_t) unpack_uint64(&ends));
	count_as_told(topic);
	topic->removed = extent.removed;
	look_at(watch, topic, dispatch->now);
}

void
watch_remove(Dispatch *dispatch, Bytes name)
{
	Watch *watch = &dispatch->watch;
	char *key = memory_string(name);
	WatchedTopic *topic = find(watch, key);

	free(key);
	if (!topic)
		return;
	link_topic(dispatch, name, NULL);
	chain_remove(&watch->topics, &topic->link);
	tdelete(topic->name, &watch->tree, compare_names);
	forget_ends(watch, topic);
	free(topic);
}

void
watch_note_record(Dispatch *dispatch, Topic *topic, bool is_captured)
{
	if (!(topic->watched = find(&dispatch->watch, topic->name)) && is_captured)
		watch_add(dispatch, bytes_of(topic->name), (Extent){NULL_BYTES, REMOVED_UNKNOWN});
}

static void
forget_policy(Dispatch *dispatch, WatchedTopic *topic)
{
	topic->has_policy = false;
	look_at(&dispatch->watch, topic, dispatch->now);
}

void
watch_note_delivery(Dispatch *dispatch, const PoolMember *member, const HeldRecord *record)
{
	WatchedTopic *topic = record->topic->watched;
	int32_t partition = record->message.partition;
	int64_t offset = record->message.offset;
	KnownEnd *end;

	/*
	 * After an abort a broker can take a producer's records for repeats, and answer with the
	 * offsets of earlier ones; see sender/dispatch/transactions.h.
	 */
	if (offset == OFFSET_UNKNOWN || member->epoch != member->generation ||
		record->sequence < topic->from_sequence || partition >= PROTOCOL_MOST_WATCHED_PARTITIONS)
		return;
	if (partition >= topic->partition_count && is_counted(topic))
		return;
	if (partition < topic->partition_count && offset < topic->ends[partition].offset)
	{
		if (record->sequence < topic->ends[partition].from_sequence)
			return;
		begin_anew(dispatch, topic);
		forget_policy(dispatch, topic);
		tell(dispatch, topic, LOSS_REMADE);
		return;
	}
	raise_end(&dispatch->watch, topic, partition, add_up_to_most(offset, 1));
	end = &topic->ends[partition];
	end->from_sequence = MAX(end->from_sequence, record->sequence);
	end->during_look = dispatch->watch.looks;
	if (topic->has_policy && topic->policy == POLICY_NO_TOPIC)
		forget_policy(dispatch, topic);
	if (has_grown_enough(topic))
		tell(dispatch, topic, LOSS_NONE);
}

/* Whether the look found a partition gone, or its end lower than it was known to be. */
static bool
has_gone_back(const Watch *watch, const WatchedTopic *topic, const LookupTopic *found)
{
	if (found->finding != FOUND_TOPIC && found->finding != FOUND_MISSING)
		return false;
	for (int32_t i = 0; i < topic->partition_count; i++)
	{
		int64_t end = i < found->partition_count ? found->offsets[i].end : 0;

		if (end != OFFSET_UNKNOWN && end < topic->ends[i].offset &&
			topic->ends[i].during_look != watch->looks)
			return true;
	}
	return false;
}

/* Returns whether the policy is news. */
static bool
take_policy(const Dispatch *dispatch, WatchedTopic *topic, const LookupTopic *found)
{
	bool had_policy = topic->has_policy;
	CleanupPolicy former = topic->policy;

	if (found->finding == FOUND_NOTHING_SURE)
		return false;
	if (found->finding == FOUND_MISSING)
		topic->policy = POLICY_NO_TOPIC;
	else if (found->is_described)
		topic->policy = found->policy;
	else if (!had_policy || former == POLICY_NO_TOPIC)
		topic->policy = POLICY_UNKNOWN;
	if (found->is_described && found->policy == POLICY_UNKNOWN)
		topic->policy_at = dispatch->now + AFTER_DENIED_POLICY_US;
	topic->has_policy = true;
	return !had_policy || topic->policy != former;
}

/*
 * A record in flight may be in the topic already. Its report would then have an offset below the
 * end that the look found, so a look raises the ends only while nothing is in flight.
 */
static void
take_ends(Dispatch *dispatch, WatchedTopic *topic, const LookupTopic *found)
{
	const Topic *sending = topics_find(&dispatch->topics, bytes_of(topic->name));
	bool is_busy = sending && sending->in_flight > 0;

	for (int32_t i = MIN(found->partition_count, PROTOCOL_MOST_WATCHED_PARTITIONS) - 1; i >= 0; i--)
		raise_end(&dispatch->watch, topic, i, is_busy ? 0 : found->offsets[i].end);
}

/*
 * Returns whether records have been removed since the last look. Compaction leaves Kafka's first
 * offsets alone, but that is not promised, so on a compacted topic only the removal of all counts:
 * someone has emptied it by changing its policy for a moment.
 */
static bool
take_starts(WatchedTopic *topic, const LookupTopic *found)
{
	int64_t removed = 0, former = topic->removed;
	bool is_empty = true;

	for (int32_t i = 0; i < found->partition_count; i++)
	{
		if (found->offsets[i].start == OFFSET_UNKNOWN)
			return false;
		removed = add_up_to_most(removed, found->offsets[i].start);
		is_empty &= found->offsets[i].start == found->offsets[i].end;
	}
	topic->removed = MAX(removed, former);
	return former != REMOVED_UNKNOWN && removed > former &&
		   (topic->policy != POLICY_COMPACT || is_empty);
}

static void
take_answer(Dispatch *dispatch, WatchedTopic *topic, const LookupTopic *found)
{
	bool was_doubted = topic->is_doubted, has_news;
	int64_t removed = topic->removed;
	TopicLoss loss = LOSS_NONE;

	topic->is_doubted = has_gone_back(&dispatch->watch, topic, found);
	if (topic->is_doubted && !was_doubted)
		return;
	if (topic->is_doubted)
	{
		loss = found->finding == FOUND_MISSING ? LOSS_DELETED : LOSS_REMADE;
		begin_anew(dispatch, topic);
	}
	has_news = take_policy(dispatch, topic, found);
	if (found->finding == FOUND_TOPIC)
	{
		int32_t counted = is_counted(topic) ? topic->partition_count : INT32_MAX;
		bool had_records = topic->told_sum > 0 || topic->growth > 0;

		take_ends(dispatch, topic, found);
		if (take_starts(topic, found))
			loss = LOSS_EXPIRED;
		has_news |= topic->partition_count > counted;
		if (topic->partition_count > counted && had_records)
			loss = LOSS_SPREAD;
	}
	if (loss || has_news || topic->removed != removed || has_grown_enough(topic))
		tell(dispatch, topic, loss);
}

static int64_t
time_between_looks(const Watch *watch)
{
	return MAX(LOOK_US, (int64_t) watch->topics.length * LOOK_US_PER_TOPIC +
							(int64_t) watch->partitions * LOOK_US_PER_PARTITION);
}

static void
end_look(Dispatch *dispatch)
{
	Watch *watch = &dispatch->watch;
	Lookup *lookup = &watch->lookup;

	failure_take(dispatch->failure, &lookup->failure);
	for (const LookupTopic *found = lookup->topics; found < lookup->topics + lookup->count; found++)
	{
		WatchedTopic *topic = find(watch, found->name);

		if (topic && topic->being_asked)
		{
			topic->being_asked = false;
			take_answer(dispatch, topic, found);

			look_at(watch, topic,
					dispatch->now + (topic->is_doubted || !topic->has_policy
										 ? SECOND_LOOK_US
										 : time_between_looks(watch)));
		}
		free(found->has_leader);
		free(found->offsets);
	}
}

/* Topics that will be due soon join the look, so that looks stay few and large. */
static void
start_look(Dispatch *dispatch)
{
	Watch *watch = &dispatch->watch;
	Lookup *lookup = &watch->lookup;
	Instant soon = dispatch->now + time_between_looks(watch) / 2;

	lookup->count = 0;
	lookup->answered = lookup->wants_new_client = false;
	lookup->is_look = true;
	watch->look_at = INSTANT_NEVER;
	watch->looks++;
	for (size_t left = watch->topics.length; left > 0; left--)
	{
		WatchedTopic *topic = WATCHED_OF(watch->topics.first);
		LookupTopic *question = &lookup->topics[lookup->count];

		chain_remove(&watch->topics, &topic->link);
		chain_append(&watch->topics, &topic->link);
		if (topic->look_at > (topic->is_doubted ? dispatch->now : soon))
		{
			look_at(watch, topic, topic->look_at);
			continue;
		}
		topic->being_asked = true;
		lookup->wants_new_client |= topic->is_doubted;
		*question = (LookupTopic){.wants_limits = !topic->has_policy || topic->is_doubted ||
												  topic->policy != POLICY_UNKNOWN ||
												  dispatch->now >= topic->policy_at};
		strcpy(question->name, topic->name);
		if (++lookup->count == LOOKUP_MOST_TOPICS)
		{
			watch->look_at = dispatch->now;
			break;
		}
	}

	/* A look at no topics closes the client. */
	if (lookup->count > 0 || (watch->has_client && watch->topics.length == 0))
	{
		watch->has_client = lookup->count > 0;
		lookup_start(dispatch->config, lookup);
	}
}

void
watch_work(Dispatch *dispatch)
{
	Watch *watch = &dispatch->watch;

	if (async_call_ends(&watch->lookup.call))
		end_look(dispatch);
	if (!watch->lookup.call.started && !failure_is_set(dispatch->failure) &&
		(dispatch->now >= watch->look_at || (watch->has_client && watch->topics.length == 0)))
		start_look(dispatch);
}
