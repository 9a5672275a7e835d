/*
 * Counts the events that wait in the relay, by topic.
 *
 * A count for each topic that followed every event would cost a search by name for each, twice. So
 * the buffer is gone through now and then instead, a slice in each turn, and with rests that keep
 * it to a two-hundredth of the relay's time.
 *
 * Invariant: an event that waits from the beginning of a census to its end is counted, once. One
 * that comes or goes meanwhile may be missed, which is no loss, since it is not behind.
 *
 * For example, 70,000 events wait for a missing topic, and others pass. A census takes nine turns.
 * If those slices take 2 ms in all, the next begins 400 ms later. When the topic has been made and
 * the buffer is empty, a census of nothing ends at once, so no count outlasts a flush().
 */
#ifndef PGLSN_RELAY_DELIVER_CENSUS_H
#define PGLSN_RELAY_DELIVER_CENSUS_H

#include "utils/hsearch.h"

#include "relay/deliver/buffer.h"
#include "server/lists.h"

/* Further topics, and names that Kafka does not allow, are counted together as OTHER_TOPICS. */
#define CENSUS_MOST_TOPICS 10000

typedef struct TopicCount
{
	char topic[TOPIC_MAX_LENGTH + 1];
	uint64 events;
	size_t bytes;
	TimestampTz oldest_commit_at;

	/* Its first unsettled event, if it has one, and since when that has been the first. */
	EventId first_id;
	EventState first_state;
	Instant first_since;

	const char *problem; /* for the caller to fill in; NULL when a census ends */

	/* Private */
	uint64 census;
	EventId former_id;
} TopicCount;

/* All zeros is a new one. */
typedef struct Census
{
	HTAB *counts;
	uint64 number;
	bool is_running;
	bool was_empty;
	uint32 next_page;
	int64 spent_us;
	Instant ended_at;
} Census;

/*
 * Call it each turn. True if a census has ended; `counts` is then a list of TopicCount, good until
 * the next call. With `is_urgent`, only its cost can put off the next one.
 */
extern bool census_advance(Census *census, const EventBuffer *buffer, bool is_urgent, Instant now,
						   List **counts);

/* After a census has ended: the count of a topic that it found, or NULL. */
extern TopicCount *census_find(const Census *census, const char *topic);

#endif
