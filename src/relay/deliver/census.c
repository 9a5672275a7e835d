/*
 * A census goes through the buffer's pages and not along the ledger, because a place in the pages
 * stays good from one turn to the next, while the event at a place in the ledger may be settled.
 */
#include "postgres.h"

#include "relay/deliver/census.h"
#include "relay/deliver/tally.h"
#include "server/shared_lists.h"

#define PAGES_PER_TURN 32
#define LEAST_REST_US MILLISECONDS(250)
#define REST_FACTOR 200

/* A relay that was kept from the processor during a census must not rest for minutes. */
#define MOST_REST_US SECONDS(10)

TopicCount *
census_find(const Census *census, const char *topic)
{
	return census->counts ? hash_search(census->counts, topic, HASH_FIND, NULL) : NULL;
}

/* The topic's count in the running census. */
static TopicCount *
count_of(Census *census, const char *topic)
{
	HASHCTL control = {.keysize = TOPIC_MAX_LENGTH + 1, .entrysize = sizeof(TopicCount)};
	TopicCount *count = census_find(census, topic);
	bool found = count != NULL;

	if (!census->counts)
		census->counts = hash_create("census", 16, &control, HASH_ELEM | HASH_STRINGS);
	if (!count)
		count = hash_search(
			census->counts,
			hash_get_num_entries(census->counts) < CENSUS_MOST_TOPICS ? topic : OTHER_TOPICS,
			HASH_ENTER, &found);
	if (found && count->census == census->number)
		return count;
	count->former_id = found ? count->first_id : (EventId){0};
	count->first_state = EVENT_SPARE;
	count->first_id = (EventId){0};
	count->events = count->bytes = 0;
	count->problem = NULL;
	count->oldest_commit_at = PG_INT64_MAX;
	count->census = census->number;
	return count;
}

/* `count` is that of the event before, which most often has the same topic; or NULL. */
static TopicCount *
count_event(Census *census, const Event *event, TopicCount *count)
{
	const char *topic = event->stored->topic;

	if (event->has_fault && !topic_is_legal(event_record(event).topic))
		topic = OTHER_TOPICS;
	else if (!topic[0])
		return count; /* it is no event for Kafka; see Event.source_table */
	if (!count || strcmp(count->topic, topic) != 0)
		count = count_of(census, topic);
	count->events++;
	count->bytes += event->size;
	count->oldest_commit_at = Min(count->oldest_commit_at, event->commit_time);
	if (count->first_state == EVENT_SPARE ||
		event_id_compare(&event->entry.id, &count->first_id) < 0)
	{
		count->first_id = event->entry.id;
		count->first_state = event->state;
	}
	return count;
}

static void
count_page(Census *census, const Event *page)
{
	TopicCount *count = NULL;

	for (const Event *event = page; event < page + EVENTS_PER_PAGE; event++)
		if (event->state != EVENT_SPARE)
			__builtin_prefetch(event->stored->topic);
	for (const Event *event = page; event < page + EVENTS_PER_PAGE; event++)
		if (event->state != EVENT_SPARE)
			count = count_event(census, event, count);
}

static void
count_provisional(void *census, const char *topic, uint64 events, TimestampTz oldest_commit_at)
{
	TopicCount *count = count_of(census, topic);

	count->events += events;
	count->oldest_commit_at = Min(count->oldest_commit_at, oldest_commit_at);
}

/* Forgets the topics that it has not found, and returns the others. */
static List *
finish(Census *census, Instant now)
{
	List *counts = NIL;
	HASH_SEQ_STATUS scan;
	TopicCount *count;

	tally_visit_provisional(count_provisional, census);
	if (!census->counts)
		return NIL;
	for (hash_seq_init(&scan, census->counts); (count = hash_seq_search(&scan));)
		if (count->census != census->number)
			hash_search(census->counts, count->topic, HASH_REMOVE, NULL);
		else
		{
			if (count->first_state == EVENT_SPARE ||
				event_id_compare(&count->first_id, &count->former_id) != 0)
				count->first_since = now;
			counts = lappend(counts, count);
		}
	if (!counts)
	{
		hash_destroy(census->counts);
		census->counts = NULL;
	}
	return counts;
}

static bool
is_due(const Census *census, bool is_urgent, Instant now)
{
	int64 rest = Min(census->spent_us * REST_FACTOR, MOST_REST_US);

	return now - census->ended_at >= (is_urgent ? rest : Max(rest, LEAST_REST_US));
}

bool
census_advance(Census *census, const EventBuffer *buffer, bool is_urgent, Instant now,
			   List **counts)
{
	bool is_empty = !buffer_oldest(buffer) && !tally_has_provisional();
	Instant began;

	if (!census->is_running && (is_empty ? census->was_empty : !is_due(census, is_urgent, now)))
		return false;
	if (!census->is_running || is_empty)
	{
		census->number++;
		census->spent_us = census->next_page = 0;
	}
	began = clock_now();
	for (int i = 0; !is_empty && i < PAGES_PER_TURN && census->next_page < buffer->page_count; i++)
		count_page(census, buffer->pages[census->next_page++]);
	if (!(census->is_running = !is_empty && census->next_page < buffer->page_count))
	{
		*counts = finish(census, now);
		census->was_empty = *counts == NIL;
		census->ended_at = now;
	}
	census->spent_us += clock_now() - began;
	return !census->is_running;
}
