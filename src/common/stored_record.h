/*
 * An event's record in one piece, as the relay writes it once and the sender reads it where it
 * lies. It has no pointers, and lasts no longer than those two processes, which are of one build.
 *
 *   head | topic, and a zero | key | headers | room for a bytea's length | value | the other parts
 *
 * What the sender needs in order to choose a partition comes first, so that it reads little more
 * than the head.
 */
#ifndef PGLSN_COMMON_STORED_RECORD_H
#define PGLSN_COMMON_STORED_RECORD_H

#include "common/event_id.h"
#include "common/record.h"

/* The parts, in their order. */
typedef enum StoredPart
{
	STORED_TOPIC,
	STORED_KEY,
	STORED_HEADERS,
	STORED_VALUE,
	STORED_SUBJECT,
	STORED_SOURCE,
	STORED_FAULT,
	STORED_BAD_HEADERS,
	STORED_ROW_KEY
} StoredPart;

#define STORED_PARTS 9

typedef struct StoredRecord
{
	EventId id;
	int64_t commit_time_ms;
	int64_t timestamp_ms;
	int32_t partition;
	uint32_t key_schema;
	uint32_t value_schema;
	uint32_t old_row_bytes;
	uint8_t serialization;
	uint8_t kind;
	bool is_state;
	bool is_partial;
	uint16_t nulls; /* a bit for each StoredPart that is null */
	uint32_t lengths[STORED_PARTS];
	char topic[];
} StoredRecord;

/* A record with all that the sender is told of its event. */
typedef struct RecordMessage
{
	uint32_t ticket;
	EventId id;
	int64_t commit_time_ms;
	Record record;
	bool is_shared; /* its bytes stay where they are until the sender has answered for it */
} RecordMessage;

/* The room in front of the value, which is aligned to its size. */
#define STORED_VALUE_ROOM 4

extern size_t stored_record_size(const Record *record);

/* `stored` has stored_record_size() bytes. Returns where the value is, or would be. */
extern char *stored_record_write(StoredRecord *stored, const Record *record, EventId id,
								 int64_t commit_time_ms);

/* The record, whose parts point into `stored`. */
extern Record stored_record_open(const StoredRecord *stored);

/*
 * For the sender: fills in all of the message but `ticket` and `is_shared`. False unless the bytes
 * are a whole record that may go to Kafka, with a legal topic and subject, and sound headers.
 */
extern bool stored_record_read(Bytes bytes, RecordMessage *message);

#endif
