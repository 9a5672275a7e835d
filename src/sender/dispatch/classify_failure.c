/*
 * A prediction makes a dead letter without asking Kafka, so it errs only towards sending: it takes
 * the least size that a record can have, and allows for a broker's clock being off.
 */
#include "common/unpacker.h"
#include "sender/dispatch/classify_failure.h"

/* The least that Kafka's format adds: to a batch of one record, and to each header. */
#define BATCH_OVERHEAD 68
#define HEADER_OVERHEAD 2

/* By how much a broker's clock may differ from ours. */
#define SKEW_MS 60000

static Verdict
judge_timestamp(const HeldRecord *record, int64_t wall_ms)
{
	const TopicLimits *limits = &record->topic->limits;
	int64_t lead = record->message.timestamp_ms - record->commit_time_ms;
	int64_t limit = lead > 0 ? limits->after_ms : limits->before_ms;

	/*
	 * If the limit cannot be read, the row is at fault when its timestamp is further from the
	 * commit than the present is.
	 */
	int64_t allowed = limit == LIMIT_UNKNOWN ? wall_ms - record->commit_time_ms : limit;

	return (Verdict){(lead > 0 ? lead : -lead) > allowed ? CAUSE_BAD_TIMESTAMP
														 : CAUSE_AGED_TIMESTAMP,
					 limit, NULL_BYTES};
}

Verdict
classify_failure(const HeldRecord *record, int64_t wall_ms)
{
	const TopicLimits *limits = &record->topic->limits;
	Bytes reason = bytes_of(record->message.reason);

	if (record->refusal == OUTCOME_BAD_TIMESTAMP)
		return judge_timestamp(record, wall_ms);
	if (record->refusal == OUTCOME_TOO_LARGE)
		return (Verdict){CAUSE_TOO_LARGE, limits->batch_bytes, reason};

	/* A broker's refusal says only that the record is invalid. */
	if (record->message.key.data || (!limits->needs_key && limits->batch_bytes != LIMIT_UNKNOWN))
		return (Verdict){CAUSE_REJECTED, LIMIT_UNKNOWN, reason};
	return (Verdict){limits->needs_key ? CAUSE_NO_KEY : CAUSE_LIKELY_NO_KEY, LIMIT_UNKNOWN, reason};
}

static size_t
least_bytes(const ProduceMessage *message)
{
	size_t bytes = BATCH_OVERHEAD + message->key.length + message->value.length + HEADER_OVERHEAD +
				   strlen(HEADER_ID) + EVENT_ID_LENGTH;
	Unpacker headers = unpacker_of(message->headers);
	Bytes name, value;

	while (unpack_header(&headers, &name, &value))
		bytes += HEADER_OVERHEAD + name.length + value.length;
	return bytes;
}

static bool
exceeds(int64_t value, int64_t limit)
{
	return limit != LIMIT_UNKNOWN && value > limit;
}

Verdict
classify_failure_predict(const HeldRecord *record, const Config *config, int64_t wall_ms)
{
	const ProduceMessage *message = &record->message;
	const TopicLimits *limits = &record->topic->limits;
	unsigned refusals = record->topic->refusals;

	if (refusals & 1U << OUTCOME_TOO_LARGE && !config->compresses &&
		exceeds((int64_t) least_bytes(message), limits->batch_bytes))
		return (Verdict){CAUSE_TOO_LARGE, limits->batch_bytes, NULL_BYTES};
	if (refusals & 1U << OUTCOME_REJECTED && limits->needs_key && !message->key.data)
		return (Verdict){CAUSE_NO_KEY, LIMIT_UNKNOWN, NULL_BYTES};
	if (refusals & 1U << OUTCOME_BAD_TIMESTAMP && record->own_timestamp &&
		(exceeds(message->timestamp_ms - wall_ms - SKEW_MS, limits->after_ms) ||
		 exceeds(record->commit_time_ms - message->timestamp_ms - SKEW_MS, limits->before_ms)))
		return judge_timestamp(record, wall_ms);
	return (Verdict){CAUSE_NONE, LIMIT_UNKNOWN, NULL_BYTES};
}

void
classify_failure_learn(const HeldRecord *record, Verdict verdict)
{
	Topic *topic = record->topic;
	size_t bytes = record_most_bytes(&record->message) / 4 * 3;

	if (record->refusal == OUTCOME_REJECTED && !record->message.key.data)
		topic->suspects_keyless = true;
	if (verdict.cause == CAUSE_TOO_LARGE && (!topic->suspect_bytes || bytes < topic->suspect_bytes))
		topic->suspect_bytes = bytes;
}

void
classify_failure_unlearn(const HeldRecord *delivered)
{
	Topic *topic = delivered->topic;
	size_t bytes = record_most_bytes(&delivered->message);

	topic->suspects_keyless &= delivered->message.key.data != NULL;
	if (topic->suspect_bytes && bytes >= topic->suspect_bytes)
		topic->suspect_bytes = bytes + 1;
}
