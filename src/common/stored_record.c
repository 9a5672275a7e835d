/*
 * gap_before() is the one place that knows the layout. Measuring, writing and reading all step
 * through the parts by it.
 */
#include "common/stored_record.h"
#include "common/unpacker.h"

#define HEAD_SIZE offsetof(StoredRecord, topic)

/* Beyond any time that a server can hold, and far from overflow. */
#define MOST_TIME_MS ((int64_t) 1 << 56)

/* These loops run for every event, and unrolled they have no table to read. */
#define FOR_EACH_PART(part)                                                                        \
	_Pragma("GCC unroll 9") for (StoredPart part = STORED_TOPIC; part < STORED_PARTS; part++)

static const size_t members[STORED_PARTS] = {[STORED_TOPIC] = offsetof(Record, topic),
											 [STORED_KEY] = offsetof(Record, key),
											 [STORED_HEADERS] = offsetof(Record, headers),
											 [STORED_VALUE] = offsetof(Record, value),
											 [STORED_SUBJECT] = offsetof(Record, subject),
											 [STORED_SOURCE] = offsetof(Record, source),
											 [STORED_FAULT] = offsetof(Record, fault),
											 [STORED_BAD_HEADERS] = offsetof(Record, bad_headers),
											 [STORED_ROW_KEY] = offsetof(Record, row_key)};

static inline Bytes *
part_of(const Record *record, StoredPart part)
{
	return (Bytes *) ((char *) record + members[part]);
}

/* The bytes between a part and the one before it, which ends at `offset`. */
static inline size_t
gap_before(StoredPart part, size_t offset)
{
	if (part == STORED_VALUE)
		return -offset % STORED_VALUE_ROOM + STORED_VALUE_ROOM;
	return part == STORED_KEY;
}

size_t
stored_record_size(const Record *record)
{
	size_t offset = HEAD_SIZE;

	FOR_EACH_PART(part)
		offset += gap_before(part, offset) + part_of(record, part)->length;
	return offset;
}

char *
stored_record_write(StoredRecord *stored, const Record *record, EventId id, int64_t commit_time_ms)
{
	char *start = (char *) stored, *value = NULL;
	size_t offset = HEAD_SIZE;
	unsigned nulls = 0;

	stored->id = id;
	stored->commit_time_ms = commit_time_ms;
	stored->timestamp_ms = record->timestamp_ms;
	stored->partition = record->partition;
	stored->key_schema = record->key_schema;
	stored->value_schema = record->value_schema;
	stored->old_row_bytes = record->old_row_bytes;
	stored->serialization = record->serialization;
	stored->kind = record->kind;
	stored->is_state = record->is_state;
	stored->is_partial = record->is_partial;
	FOR_EACH_PART(part)
	{
		Bytes bytes = *part_of(record, part);

		offset += gap_before(part, offset);
		if (part == STORED_VALUE)
			value = start + offset;
		if (bytes.data)
			memcpy(start + offset, bytes.data, bytes.length);
		else
			nulls |= 1U << part;
		stored->lengths[part] = (uint32_t) bytes.length;
		offset += bytes.length;
	}
	stored->topic[record->topic.length] = '\0';
	stored->nulls = (uint16_t) nulls;
	return value;
}

/* Returns the record's size. `head` may be a copy of what is at `start`. */
static inline size_t
unfold(const StoredRecord *head, const char *start, Record *record)
{
	size_t offset = HEAD_SIZE;

	record->timestamp_ms = head->timestamp_ms;
	record->partition = head->partition;
	record->key_schema = head->key_schema;
	record->value_schema = head->value_schema;
	record->old_row_bytes = head->old_row_bytes;
	record->serialization = head->serialization;
	record->kind = head->kind;
	record->is_state = *(const uint8_t *) &head->is_state;
	record->is_partial = *(const uint8_t *) &head->is_partial;
	FOR_EACH_PART(part)
	{
		offset += gap_before(part, offset);
		*part_of(record, part) =
			head->nulls & 1U << part ? NULL_BYTES : (Bytes){start + offset, head->lengths[part]};
		offset += head->lengths[part];
	}
	return offset;
}

Record
stored_record_open(const StoredRecord *stored)
{
	Record record;

	unfold(stored, (const char *) stored, &record);
	return record;
}

static bool
is_time(int64_t milliseconds)
{
	return milliseconds > -MOST_TIME_MS && milliseconds < MOST_TIME_MS;
}

bool
stored_record_read(Bytes bytes, RecordMessage *message)
{
	const Record *record = &message->record;
	StoredRecord head;

	if (bytes.length < HEAD_SIZE)
		return false;
	memcpy(&head, bytes.data, HEAD_SIZE);
	message->id = head.id;
	message->commit_time_ms = head.commit_time_ms;
	return unfold(&head, bytes.data, &message->record) == bytes.length &&
		   topic_is_legal(record->topic) && unpack_are_headers(record->headers) &&
		   record->partition >= RECORD_ANY_PARTITION && is_time(head.commit_time_ms) &&
		   is_time(head.timestamp_ms) && record->serialization <= SERIALIZE_OWN_AVRO &&
		   (!record->serialization || !record->subject.data || subject_is_legal(record->subject));
}
