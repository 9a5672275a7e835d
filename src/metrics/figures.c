/*
 * Lag and retained WAL are worked out here from the slot and the end of the WAL. For a remote
 * server both are what its relay last published, since this process cannot ask that server.
 */
#include "postgres.h"

#include "nodes/bitmapset.h"
#include "utils/timestamp.h"

#include "server/compat.h"
#include "metrics/figures.h"
#include "server/slot.h"

/*
 * Of a thousand busy topics, many have an event on its way at any moment. One that has no counters
 * gets a row only from this lag on, or with a problem, so that series do not come and go.
 */
#define BEHIND_US SECONDS(1)

int64
figures_wal_between(XLogRecPtr lsn, XLogRecPtr end)
{
	if (XLogRecPtrIsInvalid(lsn) || XLogRecPtrIsInvalid(end))
		return FIGURE_UNKNOWN;
	return end > lsn ? (int64) (end - lsn) : 0;
}

/* This server's slot, in the terms in which a relay publishes a remote one. */
static SlotFigures
own_slot(const char *name)
{
	SlotInfo slot = {0};

	if (name[0] != '\0')
		slot_inspect(name, &slot);
	return (SlotFigures){compat_wal_end(), slot.confirmed_lsn, slot.restart_lsn,
						 slot.invalidated != NULL};
}

static int64
age_of(TimestampTz commit)
{
	return Max(GetCurrentTimestamp() - commit, 0);
}

static int
by_topic(const ListCell *a, const ListCell *b)
{
	return strcmp(((WaitingTopic *) lfirst(a))->topic, ((WaitingTopic *) lfirst(b))->topic);
}

static Figures *
figures_of(const RelayStatus *status)
{
	Figures *figures = palloc(sizeof(Figures));
	SlotFigures slot = status->is_remote ? status->remote : own_slot(status->slot);

	figures->status = status;
	figures->confirmed_lsn = status->confirmed_lsn ? status->confirmed_lsn : slot.confirmed_lsn;
	figures->retained_wal_bytes =
		slot.is_invalidated ? 0 : figures_wal_between(slot.restart_lsn, slot.wal_end);
	figures->dead_letters_waiting =
		status->letters_counted ? (int64) status->dead_letters_waiting : FIGURE_UNKNOWN;
	figures->lag_bytes = figures_wal_between(figures->confirmed_lsn, slot.wal_end);

	/* A relay that is not reading cannot know whether anything waits for it. */
	if (status->oldest_commit_at != 0)
		figures->lag_us = age_of(status->oldest_commit_at);
	else
		figures->lag_us = status->state == RELAY_STREAMING ? 0 : FIGURE_UNKNOWN;
	figures->waiting = shared_lists_waiting(status->database_oid);
	list_sort(figures->waiting, by_topic);
	return figures;
}

Figures *
figures_own(void)
{
	const RelayStatus *status = shared_own_status();

	return status ? figures_of(status) : NULL;
}

List *
figures_collect(void)
{
	List *all = NIL;

	foreach_ptr(const RelayStatus, status, shared_snapshot())
		all = lappend(all, figures_of(status));
	return all;
}

static bool
has_database(const List *all, const char *database)
{
	foreach_ptr(const Figures, figures, all)
		if (strcmp(figures->status->database, database) == 0)
			return true;
	return false;
}

List *
figures_unlisted(const List *listed)
{
	UnlistedSlot slots[SHARED_MAX_UNLISTED];
	List *all = NIL;
	int count;

	shared_lock(LW_SHARED);
	count = shared->unlisted_count;
	memcpy(slots, shared->unlisted, sizeof(slots));
	shared_unlock();
	for (int i = 0; i < count; i++)
	{
		RelayStatus *status = palloc0(sizeof(RelayStatus));
		Figures *figures;

		strlcpy(status->database, slots[i].database, NAMEDATALEN);
		strlcpy(status->slot, slots[i].slot, NAMEDATALEN);
		figures = figures_of(status);
		if (figures->retained_wal_bytes != FIGURE_UNKNOWN &&
			!has_database(listed, status->database))
			all = lappend(all, figures);
	}
	return all;
}

/* What keeps the whole relay from delivering, or NULL. */
static const char *
relay_problem(const RelayStatus *status)
{
	bool is_present = status->state == RELAY_RETRYING || status->state == RELAY_BLOCKED ||
					  status->state == RELAY_WAITING;

	if (status->state == RELAY_PAUSED)
		return "the relay is paused";
	return is_present && status->last_error[0] ? status->last_error : NULL;
}

/* `topic` is NULL for one that has no event in the relay. */
static Waiting
waiting_of(const RelayStatus *status, const WaitingTopic *topic)
{
	Waiting waiting = {0, status->is_reading ? 0 : FIGURE_UNKNOWN, NULL};

	if (topic)
		waiting = (Waiting){(int64) topic->events, age_of(topic->oldest_commit_at), topic->problem};
	if (!waiting.problem && (!status->is_reading || (topic && topic->is_held_up)))
		waiting.problem = relay_problem(status);
	return waiting;
}

/* Its place in figures->waiting, or -1. */
static int
find_waiting(const Figures *figures, const char *topic)
{
	for (int low = 0, high = list_length(figures->waiting); low < high;)
	{
		int middle = low + (high - low) / 2;
		int order = strcmp(topic, ((WaitingTopic *) list_nth(figures->waiting, middle))->topic);

		if (order == 0)
			return middle;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return -1;
}

Waiting
figures_waiting(const Figures *figures, const char *topic)
{
	int place;

	if (!figures)
		return (Waiting){FIGURE_UNKNOWN, FIGURE_UNKNOWN, NULL};
	place = find_waiting(figures, topic);
	return waiting_of(figures->status, place < 0 ? NULL : list_nth(figures->waiting, place));
}

static List *
add_topic(List *topics, const char *name, const TopicStats *counters, Waiting waiting)
{
	TopicFigures *topic = palloc(sizeof(TopicFigures));

	*topic = (TopicFigures){name, counters, waiting};
	return lappend(topics, topic);
}

List *
figures_topics(const Figures *figures)
{
	static const TopicStats zeros;
	const RelayCounters *counters = &figures->status->counters;
	const TopicStats *other = &counters->other_topics;
	bool has_room = counters->topic_count < SHARED_MAX_TOPICS;
	Waiting others = figures_waiting(figures, OTHER_TOPICS);
	Bitmapset *shown = NULL;
	List *topics = NIL;

	for (int i = 0; i < counters->topic_count; i++)
	{
		const TopicStats *topic = &counters->topics[i];
		int place = find_waiting(figures, topic->topic);

		topics = add_topic(topics, topic->topic, topic, figures_waiting(figures, topic->topic));
		if (place >= 0)
			shown = bms_add_member(shown, place);
	}
	foreach_ptr(const WaitingTopic, topic, figures->waiting)
	{
		Waiting waiting = waiting_of(figures->status, topic);

		if (bms_is_member(foreach_current_index(topic), shown) ||
			strcmp(topic->topic, OTHER_TOPICS) == 0)
			continue;
		if (has_room || waiting.problem || waiting.lag_us >= BEHIND_US)
			topics = add_topic(topics, topic->topic, has_room ? &zeros : NULL, waiting);
		else
		{
			others.events += waiting.events;
			others.lag_us = Max(others.lag_us, waiting.lag_us);
		}
	}
	if (other->events_delivered > 0 || other->dead_letters > 0 || others.events > 0)
		topics = add_topic(topics, OTHER_TOPICS, other, others);
	return topics;
}
