/*
 * Every record ends with record_finish(), whether it comes from an outlet, from send() or from a
 * retry. So the sender is given no record that Kafka would refuse for its topic's name, a negative
 * partition or its timestamp. A capture's records all have the same three, so route/debezium.c
 * calls it once for all of them.
 */
#include "postgres.h"

#include "route/record_rules.h"

void
record_set_fault(Record *record, const char *fault)
{
	if (!record->fault.data)
		record->fault = bytes_of(fault);
}

void
record_finish(Record *record)
{
	if (!record->topic.data)
		record_set_fault(record, "the topic is NULL");
	else if (!topic_is_legal(record->topic))
		record_set_fault(record,
						 psprintf("the topic \"%.*s\" is invalid (" TOPIC_RULE ")",
								  (int) Min(record->topic.length, 300), record->topic.data));
	if (record->partition < RECORD_ANY_PARTITION)
	{
		record_set_fault(record, psprintf("%d is not a partition number", record->partition));
		record->partition = RECORD_ANY_PARTITION;
	}
	if (record->timestamp_ms < 0 || record->timestamp_ms > RECORD_LATEST_TIMESTAMP_MS)
	{
		record_set_fault(record, psprintf("timestamp %lld is not between 1970 and 9999",
										  (long long) record->timestamp_ms));
		record->timestamp_ms = RECORD_COMMIT_TIME;
	}
	if (!record->value.data && !record->key.data && record->serialization == SERIALIZE_AVRO_BINARY)
		record_set_fault(record, "the payload is NULL, and a tombstone needs a key");
	else if (!record->value.data && !record->key.data &&
			 record->serialization != SERIALIZE_OWN_AVRO && !record->is_partial)
		record->value = bytes_of("null");
	Assert(record->fault.data || topic_is_legal(record->topic));
}
