#include "postgres.h"

#include "pgtime.h"
#include "utils/timestamp.h"

#include "relay/deliver/reasons.h"
#include "server/encoding.h"

static char *
in_utc(int64 unix_ms)
{
	pg_time_t seconds = unix_ms / 1000;
	char text[64];

	pg_strftime(text, sizeof(text), "%Y-%m-%d %H:%M:%S UTC", pg_gmtime(&seconds));
	return pstrdup(text);
}

static char *
bad_timestamp(const Event *event, int64 limit_ms)
{
	int64 timestamp = event->record.timestamp_ms;
	int64 lead = timestamp - timestamp_to_unix_ms(event->commit_time);
	const char *side = lead > 0 ? "after" : "before";

	return psprintf("timestamp %s (%lld) is %lld ms %s the commit, beyond the topic's "
					"message.timestamp.%s.max.ms%s. The likely cause is a column without a time "
					"zone, which is taken as UTC",
					in_utc(timestamp), (long long) timestamp, (long long) (lead > 0 ? lead : -lead),
					side, side,
					limit_ms == LIMIT_UNKNOWN ? "" : psprintf(" of %lld", (long long) limit_ms));
}

static char *
describe(const Event *event, const Verdict *verdict)
{
	const Record *record = &event->record;

	if (record->fault.data)
		return encoding_from_utf8(record->fault);
	switch ((Cause) verdict->cause)
	{
		case CAUSE_OVER_LIMIT:
			return psprintf(
				"the record is too large for message.max.bytes: its payload is %zu bytes",
				record->value.length);
		case CAUSE_TOO_LARGE:
			return psprintf(
				"the record is too large for the topic's max.message.bytes: its payload "
				"is %zu bytes (%s)",
				record->value.length, encoding_from_utf8(verdict->reason));
		case CAUSE_BAD_TIMESTAMP:
			return bad_timestamp(event, verdict->limit_ms);
		case CAUSE_AGED_TIMESTAMP:
			return psprintf(
				"its timestamp %s has grown too old for topic \"%s\" while it waited. Raise "
				"the topic's message.timestamp.before.max.ms, and the relay goes on",
				in_utc(record->timestamp_ms), record->topic.data);
		case CAUSE_NO_TOPIC:
			if (verdict->reason.length > 0)
				return psprintf("topic \"%s\" does not exist after missing_topic_timeout, and "
								"could not be created: %s",
								record->topic.data, encoding_from_utf8(verdict->reason));
			return psprintf("topic \"%s\" does not exist after missing_topic_timeout",
							record->topic.data);
		case CAUSE_NO_PARTITION:
			return psprintf("topic \"%s\" has no partition %d", record->topic.data,
							record->partition);
		case CAUSE_MISFIT:
			return psprintf("the payload does not fit %s", encoding_from_utf8(verdict->reason));
		case CAUSE_TOPIC_SKIPPED:
			return psprintf("it waited for topic \"%s\" when skip_topic() was called",
							record->topic.data);
		case CAUSE_NONE:
		case CAUSE_REJECTED:
			break;
	}
	return psprintf("the broker rejected the record (%s)", encoding_from_utf8(verdict->reason));
}

void
reasons_give(Event *event, const Verdict *verdict)
{
	char *reason = describe(event, verdict);

	buffer_set_reason(event, reason);
	event->aged = verdict->cause == CAUSE_AGED_TIMESTAMP;
	pfree(reason);
}
