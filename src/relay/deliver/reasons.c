/*
 * Kafka says only that a record is too large or invalid. The cause is often something that the
 * record's author never wrote, such as the old row in an update or the missing key of a truncation,
 * so the text is chosen by what the record holds.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "pgtime.h"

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
of_limit(const Verdict *verdict)
{
	return verdict->limit == LIMIT_UNKNOWN ? "" : psprintf(" of %lld", (long long) verdict->limit);
}

static char *
bad_timestamp(const Record *record, int64 commit_time_ms, const Verdict *verdict)
{
	int64 timestamp = record->timestamp_ms;
	int64 lead = timestamp - commit_time_ms;
	const char *side = lead > 0 ? "after" : "before";

	return psprintf("timestamp %s (%lld) is %lld ms %s the commit, beyond the topic's "
					"message.timestamp.%s.max.ms%s. The likely cause is a column without a time "
					"zone, which is taken as UTC",
					in_utc(timestamp), (long long) timestamp, (long long) (lead > 0 ? lead : -lead),
					side, side, of_limit(verdict));
}

/* Whether a part of so many bytes is worth naming. If the rest would fit, it is the very cause. */
static bool
matters(size_t part, const Record *record, const Verdict *verdict)
{
	size_t whole = record->key.length + record->value.length + record->headers.length;

	return part > whole / 10 ||
		   (part > whole / 100 && verdict->limit > 0 && whole - part < (size_t) verdict->limit);
}

static char *
too_large(const Record *record, const Verdict *verdict)
{
	bool is_topics = verdict->cause == CAUSE_TOO_LARGE;
	bool has_old_row = matters(record->old_row_bytes, record, verdict);
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "the record is too large for %s%s: its payload is %zu bytes",
					 is_topics ? "the topic's max.message.bytes" : "message.max.bytes",
					 of_limit(verdict), record->value.length);
	if (has_old_row)
		appendStringInfo(&text,
						 ", of which %u are the old row, which an update or a delete holds under "
						 "REPLICA IDENTITY FULL",
						 record->old_row_bytes);
	if (matters(record->key.length, record, verdict))
		appendStringInfo(&text, "; its key is %zu bytes", record->key.length);
	if (matters(record->headers.length, record, verdict))
		appendStringInfo(&text, "; its headers are %zu bytes", record->headers.length);
	appendStringInfoString(&text, is_topics
									  ? ". Raise that limit, or set compression.type in "
										"pglsn_kafka.kafka_options if the record would then fit"
									  : ". Raise that limit in pglsn_kafka.kafka_options, and the "
										"topic's max.message.bytes");
	if (has_old_row)
		appendStringInfoString(&text, ". If no consumer or filter needs the old row, give the "
									  "table REPLICA IDENTITY DEFAULT instead");
	else if (record->kind == RECORD_OF_CAPTURED_ROW)
		appendStringInfoString(&text, ". Or leave the long column out of the capture's columns");
	return text.data;
}

static char *
no_key(const Record *record, const Verdict *verdict)
{
	static const struct
	{
		const char *what;
		const char *fix;
	} kinds[] = {
		[RECORD_OF_OUTBOX] = {"the record has no key",
							  "Give the event a key, or give the topic cleanup.policy=delete"},
		[RECORD_OF_CAPTURED_ROW] = {"the record has no key, since its table has none",
									"Give the table a primary key or its capture key_columns, or "
									"give the topic cleanup.policy=delete"},
		[RECORD_OF_TRUNCATION] = {"the record of a TRUNCATE (op t) has no key",
								  "Put t among the capture's skipped.operations, delete this dead "
								  "letter, and call pglsn_kafka.repair() to delete the rows from "
								  "the topic"}};
	const char *what = kinds[record->kind].what, *fix = kinds[record->kind].fix;

	if (verdict->cause == CAUSE_NO_KEY)
		return psprintf(
			"%s, and topic \"%s\" is compacted, so it takes no record without a key. %s", what,
			record->topic.data, fix);
	return psprintf("%s, and the broker rejected it (%s), most likely because topic \"%s\" is "
					"compacted; the relay needs DescribeConfigs to be sure. %s",
					what, encoding_from_utf8(verdict->reason), record->topic.data, fix);
}

char *
reasons_describe(const Record *record, int64 commit_time_ms, const Verdict *verdict)
{
	if (record->fault.data)
		return encoding_from_utf8(record->fault);
	switch ((Cause) verdict->cause)
	{
		case CAUSE_OVER_LIMIT:
		case CAUSE_TOO_LARGE:
			return too_large(record, verdict);
		case CAUSE_NO_KEY:
		case CAUSE_LIKELY_NO_KEY:
			return no_key(record, verdict);
		case CAUSE_BAD_TIMESTAMP:
			return bad_timestamp(record, commit_time_ms, verdict);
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
