#include "postgres.h"

#include "common/hashfn.h"
#include "storage/ipc.h"
#include "utils/timestamp.h"

#include "relay/timestamps.h"
#include "sender/topics.h"
#include "relay/worker.h"

#define LIMITS_VALID_US (3 * USECS_PER_SEC)

static Restamping restamping;

static void
bequeath(int code, Datum argument)
{
	LWLockReleaseAll();
	worker_lock_control()->restart_state.restamping = restamping;
	shared_unlock();
}

void
timestamps_init(void)
{
	restamping = worker_control()->restart_state.restamping;
	before_shmem_exit(bequeath, 0);
}

static bool *
flag_of(const Event *event)
{
	Bytes topic = event->parcel.record.topic;

	return &restamping.topics[hash_bytes((const unsigned char *) topic.data, (int) topic.length) %
							  lengthof(restamping.topics)];
}

void
timestamps_stamp(Event *event, TimestampTz now)
{
	if (event->own_timestamp)
		return;
	event->restamped = event->commit_time <= restamping.through && *flag_of(event);
	event->parcel.record.timestamp_ms =
		timestamp_to_unix_ms(event->restamped ? now : event->commit_time);
}

bool
timestamps_note_refusal(const Event *event, TimestampTz now)
{
	*flag_of(event) = true;
	restamping.through = Max(restamping.through, Max(now, event->commit_time));
	return !event->restamped;
}

/* By how many milliseconds the event's timestamp lies after its commit. */
static int64
lead_of(const Event *event)
{
	return event->parcel.record.timestamp_ms - timestamp_to_unix_ms(event->commit_time);
}

void
timestamps_judge(Event *event, Producer *producer, TimestampTz now)
{
	Topic *topic = event->topic;
	int64 lead = lead_of(event);
	int64 limit;

	if (now - topic->limits_at > LIMITS_VALID_US)
	{
		topic->limits = producer_timestamp_limits(producer, topic->name);
		topic->limits_at = GetCurrentTimestamp();
	}
	event->timestamp_limit_ms = limit = lead > 0 ? topic->limits.after_ms : topic->limits.before_ms;

	/* Without the limit, blame whichever is further from the commit: the timestamp or the present.
	 */
	if (limit == LIMIT_UNKNOWN)
		limit = (now - event->commit_time) / 1000;
	event->overdue = (lead > 0 ? lead : -lead) <= limit;
}

char *
timestamps_reason(const Event *event)
{
	const Record *record = &event->parcel.record;
	int64 lead = lead_of(event);
	const char *value = timestamptz_to_str(event->commit_time / 1000 * 1000 + lead * 1000);
	const char *limit = psprintf("message.timestamp.%s.max.ms", lead > 0 ? "after" : "before");

	value = pstrdup(value);
	if (event->overdue)
		return psprintf(
			"its timestamp %s has grown too old for topic \"%s\" while it waited. Raise "
			"the topic's message.timestamp.before.max.ms, and the relay goes on",
			value, record->topic.data);
	if (event->timestamp_limit_ms != LIMIT_UNKNOWN)
		limit = psprintf("%s of %lld", limit, (long long) event->timestamp_limit_ms);
	return psprintf(
		"timestamp %s (%lld) is %lld ms %s the commit, beyond the topic's %s. The likely "
		"cause is a column without a time zone, which is taken as UTC",
		value, (long long) record->timestamp_ms, (long long) (lead > 0 ? lead : -lead),
		lead > 0 ? "after" : "before", limit);
}
