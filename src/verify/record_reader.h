/*
 * Boils a captured table's record down to what a comparison needs: which key it has, and a digest
 * of its row. The table's own rows are made into records and read here too, so both sides of a
 * comparison go the same way. It does no I/O, and raises no error over a record's bytes.
 *
 * The digest is the sum of a hash for each member of the row that is not null. That hash covers the
 * member's name, its decoded value, and what its schema says the value means
 * (format/wire_schema.h). So these two have the same digest:
 *
 *   {"before":null,"after":{"id":7,"note":"é"},"source":{...},"op":"r","ts_ms":1}
 *   {"after": {"note": "\u00e9", "coupon": null, "id": 7}, "op": "u", "ts_ms": 2}
 *
 * A record is read in the capture's present format and envelope, as a consumer would read it. One
 * that was written in another is unreadable.
 */
#ifndef PGLSN_VERIFY_RECORD_READER_H
#define PGLSN_VERIFY_RECORD_READER_H

#include "table/capture.h"

typedef struct RecordReader RecordReader;

/* The text of the own schema with that number, or of the registry's with that id; or null. */
typedef Bytes (*FetchSchema)(void *argument, uint32 id, bool is_own, bool is_key);

/* It lives in the current memory context. Its results are in the one of each call. */
extern RecordReader *record_reader_create(const Capture *capture, FetchSchema fetch,
										  void *argument);

typedef struct ReadKey
{
	Bytes text;		 /* as the format json spells it, or else the unreadable bytes */
	uint64 hash;	 /* of that and its meaning; keys are the same if both are */
	uint64 spelling; /* a hash of its very bytes, by which Kafka tells keys apart */
} ReadKey;

typedef enum ValueKind
{
	VALUE_ROW,
	VALUE_DELETE, /* or a tombstone */
	VALUE_TRUNCATE,
	VALUE_UNREADABLE
} ValueKind;

/* The members of an envelope's `source` that say where a record comes from. */
typedef enum SourceMember
{
	SOURCE_OF_VERSION,
	SOURCE_OF_PREFIX,
	SOURCE_OF_DATABASE,
	SOURCE_OF_SCHEMA,
	SOURCE_OF_TABLE,
	SOURCE_MEMBER_COUNT
} SourceMember;

typedef struct ReadValue
{
	ValueKind kind;
	uint64 digest;					   /* of a row */
	Bytes source[SOURCE_MEMBER_COUNT]; /* null where it has none */
	Bytes schema_name;				   /* null in the format json */
	bool has_other_member; /* it is flat JSON, with a member that is no column of the table */
} ReadValue;

/*
 * Both may overwrite the bytes, and the result may point into them. It lasts until the next call of
 * the same function.
 *
 * `own_schema` is 0 for a record from Kafka. An Avro record that was made here lacks the five bytes
 * that name its schema, and has that schema's number in format/own_schemas.h instead.
 */
extern void record_reader_key(RecordReader *reader, Bytes key, uint32 own_schema, ReadKey *result);
extern void record_reader_value(RecordReader *reader, Bytes value, uint32 own_schema,
								ReadValue *result);

/* The registry's id for the own key's schema. Without one, no key in Kafka has an own spelling. */
extern void record_reader_set_key_id(RecordReader *reader, uint32 id);

#endif
