/*
 * Decodes wal2json's format 2: one JSON object a message, with the options that stream.c passes.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "utils/memutils.h"

#include "source/reader.h"
#include "common/json_scan.h"
#include "server/value.h"

#define CACHED_SHAPES 128

typedef struct Wal2json
{
	MemoryContext context;
	JsonScan scan;
	XLogRecPtr message_lsn;
	bool fed;
	RowShape *shapes[CACHED_SHAPES]; /* the most recently used first */

	/* The row being read */
	Bytes schema;
	Bytes table;
	int count;
	Bytes names[MaxHeapAttributeNumber];
	Oid types[MaxHeapAttributeNumber];
	Bytes values[MaxHeapAttributeNumber];
	Bytes old[MaxHeapAttributeNumber];
} Wal2json;

static void *
create(void)
{
	Wal2json *decoder = palloc0(sizeof(Wal2json));

	decoder->context = CurrentMemoryContext;
	return decoder;
}

static void
feed(void *state, char *data, size_t length, XLogRecPtr lsn)
{
	Wal2json *decoder = state;

	decoder->scan = json_scan(data, length);
	decoder->message_lsn = lsn;
	decoder->fed = true;
}

/* wal2json prints an OID as a signed number. */
static Oid
oid_of(Bytes text)
{
	if (text.length > 0 && text.data[0] == '-')
		return -(Oid) json_digits((Bytes){text.data + 1, text.length - 1}, 10);
	return (Oid) json_digits(text, 10);
}

/* Both rows have their columns in the table's order, so the search goes on from the last find. */
static int
find_column(const Wal2json *decoder, Bytes name, int from)
{
	while (from < decoder->count && !bytes_equal(decoder->names[from], name))
		from++;
	return from;
}

/* The new row comes first. The old one may have columns that it lacks, and lack others. */
static bool
read_columns(Wal2json *decoder, bool is_old)
{
	JsonScan *scan = &decoder->scan;
	int found = 0;

	json_open(scan, '[');
	while (json_next_element(scan))
	{
		Bytes member, name = NULL_BYTES, value = NULL_BYTES;
		Oid type = InvalidOid;
		int at;

		json_open(scan, '{');
		while (json_next_member(scan, &member))
		{
			Bytes text = json_value(scan);

			if (JSON_IS(member, "name"))
				name = text;
			else if (JSON_IS(member, "typeoid"))
				type = oid_of(text);
			else if (JSON_IS(member, "value"))
				value = text;
		}
		at = is_old ? find_column(decoder, name, found) : decoder->count;
		if (!name.data || at == MaxHeapAttributeNumber)
			return false;
		if (at < decoder->count)
			found = at;
		else
		{
			decoder->names[at] = name;
			decoder->types[at] = type;
			decoder->values[at] = decoder->old[at] = ABSENT_VALUE;
			decoder->count++;
		}
		(is_old ? decoder->old : decoder->values)[at] =
			type == BYTEAOID ? value_from_hex(value) : value;
	}
	return true;
}

static bool
has_shape(const Wal2json *decoder, const RowShape *shape)
{
	if (shape->column_count != decoder->count ||
		!bytes_equal(decoder->table, bytes_of(shape->lineage->name)) ||
		!bytes_equal(decoder->schema, bytes_of(shape->lineage->schema)))
		return false;
	for (int i = 0; i < decoder->count; i++)
		if (shape->columns[i].type != decoder->types[i] ||
			!bytes_equal(decoder->names[i], bytes_of(shape->columns[i].name)))
			return false;
	return true;
}

static RowShape *
find_shape(Wal2json *decoder)
{
	RowShape **shapes = decoder->shapes;
	RowShape *shape;
	int at = 0;

	while (at < CACHED_SHAPES - 1 && shapes[at] && !has_shape(decoder, shapes[at]))
		at++;
	shape = shapes[at];
	if (shape && at == CACHED_SHAPES - 1)
	{
		MemoryContextDelete(shape->context);
		shape = NULL;
	}
	if (!shape)
	{
		shape = shape_create(decoder->context, 1, decoder->count);
		shape->lineage->schema = shape_copy_name(shape, decoder->schema);
		shape->lineage->name = shape_copy_name(shape, decoder->table);
		for (int i = 0; i < decoder->count; i++)
			shape->columns[i] =
				(RowColumn){shape_copy_name(shape, decoder->names[i]), decoder->types[i]};
	}
	memmove(shapes + 1, shapes, sizeof(RowShape *) * at);
	return shapes[0] = shape;
}

static Decoded
give_row(Wal2json *decoder, RowAction action, bool has_old, Change *change)
{
	change->kind = CHANGE_ROW;
	change->row =
		(Row){.shape = find_shape(decoder),
			  .values = action == ROW_INSERT || action == ROW_UPDATE ? decoder->values : NULL,
			  .action = action,
			  .old = has_old ? decoder->old : NULL};
	return DECODED_CHANGE;
}

/* Only a remote server is asked for the id and the time. */
static Decoded
give_begin(Bytes lsn, Bytes xid, Bytes time, Change *change)
{
	change->kind = CHANGE_BEGIN;
	change->lsn = value_to_lsn(lsn);
	change->xid = (TransactionId) json_digits(xid, 10);
	change->commit_time = 0;
	return change->lsn && (!xid.data || value_to_timestamp(time, &change->commit_time))
			   ? DECODED_CHANGE
			   : DECODED_NONSENSE;
}

static Decoded
next(void *state, Change *change)
{
	Wal2json *decoder = state;
	JsonScan *scan = &decoder->scan;
	Bytes member, action = NULL_BYTES, transactional = NULL_BYTES, lsn = NULL_BYTES;
	Bytes xid = NULL_BYTES, time = NULL_BYTES;
	bool has_old = false;

	if (!decoder->fed)
		return DECODED_ALL;
	decoder->fed = false;
	decoder->count = 0;
	decoder->schema = decoder->table = change->message = NULL_BYTES;
	json_open(scan, '{');
	while (json_next_member(scan, &member))
	{
		Bytes value;

		if (JSON_IS(member, "columns") || JSON_IS(member, "identity"))
		{
			has_old |= JSON_IS(member, "identity");
			if (!read_columns(decoder, JSON_IS(member, "identity")))
				return DECODED_NONSENSE;
			continue;
		}
		value = json_value(scan);
		if (JSON_IS(member, "action"))
			action = value;
		else if (JSON_IS(member, "lsn"))
			lsn = value;
		else if (JSON_IS(member, "schema"))
			decoder->schema = value;
		else if (JSON_IS(member, "table"))
			decoder->table = value;
		else if (JSON_IS(member, "transactional"))
			transactional = value;
		else if (JSON_IS(member, "content"))
			change->message = value;
		else if (JSON_IS(member, "xid"))
			xid = value;
		else if (JSON_IS(member, "timestamp"))
			time = value;
	}
	if (!json_finished(scan) || action.length != 1)
		return DECODED_NONSENSE;

	change->lsn = decoder->message_lsn;
	switch (action.data[0])
	{
		case 'B':
			return give_begin(lsn, xid, time, change);
		case 'I':
			return has_old ? DECODED_NONSENSE : give_row(decoder, ROW_INSERT, false, change);
		case 'U':
			return give_row(decoder, ROW_UPDATE, has_old, change);
		case 'D':
			return give_row(decoder, ROW_DELETE, has_old, change);
		case 'T':
			return give_row(decoder, ROW_TRUNCATE, false, change);
		case 'M':
			change->kind = CHANGE_MESSAGE;
			change->lsn--;
			return JSON_IS(transactional, "true") ? DECODED_CHANGE : DECODED_ALL;
		case 'C':
			change->kind = CHANGE_COMMIT;
			return DECODED_CHANGE;
		default:
			return DECODED_ALL;
	}
}

const Decoder wal2json_decoder = {create, feed, next, NULL};
