#include "postgres.h"

#include "utils/timestamp.h"

#include "sender/dispatcher.h"
#include "relay/health.h"
#include "relay/catalog_writer.h"
#include "relay/report.h"
#include "sender/transactions.h"
#include "settings/settings.h"

#define INTERVAL_US (100 * 1000)
#define LOCK_US USECS_PER_SEC
#define STALL_US (5 * USECS_PER_SEC)

static TimestampTz checked_at;

/* The oldest event, and since when it has been that. */
static EventId oldest_id;
static TimestampTz oldest_since;

/* WAL that the standbys lacked, and since when. */
static XLogRecPtr unreplicated;
static TimestampTz unreplicated_since;

static char *
stall(const StreamReader *reader, TimestampTz now, const char **kind)
{
	const Event *oldest = buffer_oldest(reader->buffer);
	char *obstacle;

	if (!oldest || event_id_compare(&oldest->parcel.id, &oldest_id) != 0)
	{
		oldest_id = oldest ? oldest->parcel.id : (EventId){0};
		oldest_since = now;
	}
	if (!unreplicated || compat_standbys_have(unreplicated))
	{
		unreplicated = compat_wal_end();
		unreplicated_since = now;
	}
	*kind = "lock";
	if (now - oldest_since > LOCK_US && (obstacle = catalog_writer_obstacle()))
		return obstacle;
	*kind = "standbys";
	if (now - unreplicated_since > STALL_US)
		return "waiting for the standbys in synchronized_standby_slots. Check that each of those "
			   "slots exists and that its standby is streaming.";
	if (oldest && oldest->state == EVENT_KEPT && now - oldest_since > STALL_US)
		return "waiting for a dead letter or a change of route to reach the synchronous standbys.";
	*kind = "silence";
	if (now - oldest_since > STALL_US || transactions_commit_age(now) > STALL_US)
		return psprintf("Kafka has not acknowledged for several seconds: %s. Check the brokers and "
						"the topic's in-sync replicas.",
						dispatcher_producer() ? producer_last_error(dispatcher_producer())
											  : "no answer");
	return NULL;
}

static void
show_blocked(const Event *event)
{
	char id[EVENT_ID_SIZE];

	event_id_format(&event->parcel.id, id);
	report_blocked_event(event);
	report_trouble(RELAY_BLOCKED, id,
				   psprintf("event %s cannot be delivered: %s. %sSELECT "
							"pglsn_kafka.skip('%s') makes it a dead letter.",
							id, catalog_writer_reason(event),
							event->overdue ? "" : "on_error is stop; ", id));
}

void
health_check(const StreamReader *reader, TimestampTz now, bool at_once)
{
	const Event *blocked = dispatcher_blocked_event();
	const char *kind, *trouble;

	if (!at_once && now - checked_at < INTERVAL_US && now >= checked_at)
		return;
	checked_at = now;
	if (!settings_relay.brokers[0])
		report_state(RELAY_WAITING, "waiting for pglsn_kafka.brokers to be set");

	/* It is shown once all before it are delivered, as its own way out may not be theirs. */
	else if (blocked && (buffer_oldest(reader->buffer) == blocked || transactions_are_open()))
		show_blocked(blocked);
	else if ((trouble = dispatcher_trouble(now, &kind)) || (trouble = stall(reader, now, &kind)))
		report_trouble(RELAY_RETRYING, kind, trouble);
	else if (!dispatcher_was_answered())
		report_state(RELAY_STARTING, "waiting for a Kafka broker to answer");
	else if (report_entry->status.state != RELAY_STREAMING)
		report_state(RELAY_STREAMING, NULL);
}
