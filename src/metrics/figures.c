/*
 * Lag and retained WAL are worked out here from the slot and the end of the WAL. For a remote
 * server both are what its relay last published, since this process cannot ask that server.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "server/compat.h"
#include "metrics/figures.h"
#include "server/slot.h"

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
		figures->lag_us = Max(GetCurrentTimestamp() - status->oldest_commit_at, 0);
	else
		figures->lag_us = status->state == RELAY_STREAMING ? 0 : FIGURE_UNKNOWN;
	return figures;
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

List *
figures_topics(const RelayStatus *status)
{
	const RelayCounters *counters = &status->counters;
	List *topics = NIL;

	for (int i = 0; i < counters->topic_count; i++)
		topics = lappend(topics, unconstify(TopicStats *, &counters->topics[i]));
	if (counters->other_topics.events_delivered > 0 || counters->other_topics.dead_letters > 0)
	{
		TopicStats *other = palloc(sizeof(TopicStats));

		*other = counters->other_topics;
		strlcpy(other->topic, OTHER_TOPICS, sizeof(other->topic));
		topics = lappend(topics, other);
	}
	return topics;
}
