/*
 * Parses wal2json's format 2: one JSON object a message, with the options that stream.c passes.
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
	Wal2json *reader = palloc0(sizeof(Wal2json));

	reader->context = CurrentMemoryContext;
	return reader;
}

static void
feed(void *state, char *data, size_t length, XLogRecPtr lsn)
{
	Wal2json *reader = state;

	reader->scan = json_scan(data, length);
	reader->message_lsn = lsn;
	reader->fed = true;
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
find_column(const Wal2json *reader, Bytes name, int from)
{
	while (from < reader->count && !bytes_equal(reader->names[from], name))
		from++;
	return from;
}

/* The new row comes first. The old one may have columns that it lacks, and lack others. */
static bool
read_columns(Wal2json *reader, bool is_old)
{
	JsonScan *scan = &reader->scan;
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
		at = is_old ? find_column(reader, name, found) : reader->count;
		if (!name.data || at == MaxHeapAttributeNumber)
			return false;
		if (at < reader->count)
			found = at;
		else
		{
			reader->names[at] = name;
			reader->types[at] = type;
			reader->values[at] = reader->old[at] = ABSENT_VALUE;
			reader->count++;
		}
		(is_old ? reader->old : reader->values)[at] =
			type == BYTEAOID ? value_from_hex(value) : value;
	}
	return true;
}

static bool
has_shape(const Wal2json *reader, const RowShape *shape)
{
	if (shape->column_count != reader->count ||
		!bytes_equal(reader->table, bytes_of(shape->lineage->name)) ||
		!bytes_equal(reader->schema, bytes_of(shape->lineage->schema)))
		return false;
	for (int i = 0; i < reader->count; i++)
		if (shape->columns[i].type != reader->types[i] ||
			!bytes_equal(reader->names[i], bytes_of(shape->columns[i].name)))
			return false;
	return true;
}

static RowShape *
find_shape(Wal2json *reader)
{
	RowShape **shapes = reader->shapes;
	RowShape *shape;
	int at = 0;

	while (at < CACHED_SHAPES - 1 && shapes[at] && !has_shape(reader, shapes[at]))
		at++;
	shape = shapes[at];
	if (shape && at == CACHED_SHAPES - 1)
	{
		MemoryContextDelete(shape->context);
		shape = NULL;
	}
	if (!shape)
	{
		shape = shape_create(reader->context, 1, reader->count);
		shape->lineage->schema = shape_copy_name(shape, reader->schema);
		shape->lineage->name = shape_copy_name(shape, reader->table);
		for (int i = 0; i < reader->count; i++)
			shape->columns[i] =
				(RowColumn){shape_copy_name(shape, reader->names[i]), reader->types[i]};
	}
	memmove(shapes + 1, shapes, sizeof(RowShape *) * at);
	return shapes[0] = shape;
}

static Parsed
give_row(Wal2json *reader, RowAction action, bool has_old, Change *change)
{
	change->kind = CHANGE_ROW;
	change->row =
		(Row){.shape = find_shape(reader),
			  .values = action == ROW_INSERT || action == ROW_UPDATE ? reader->values : NULL,
			  .action = action,
			  .old = has_old ? reader->old : NULL};
	return PARSED_CHANGE;
}

/* Only a remote server is asked for the id and the time. */
static Parsed
give_begin(Bytes lsn, Bytes xid, Bytes time, Change *change)
{
	change->kind = CHANGE_BEGIN;
	change->lsn = value_to_lsn(lsn);
	change->xid = (TransactionId) json_digits(xid, 10);
	change->commit_time = 0;
	return change->lsn && (!xid.data || value_to_timestamp(time, &change->commit_time))
			   ? PARSED_CHANGE
			   : PARSED_NONSENSE;
}

static Parsed
next(void *state, Change *change)
{
	Wal2json *reader = state;
	JsonScan *scan = &reader->scan;
	Bytes member, action = NULL_BYTES, transactional = NULL_BYTES, lsn = NULL_BYTES;
	Bytes xid = NULL_BYTES, time = NULL_BYTES;
	bool has_old = false;

	if (!reader->fed)
		return PARSED_ALL;
	reader->fed = false;
	reader->count = 0;
	reader->schema = reader->table = change->message = NULL_BYTES;
	json_open(scan, '{');
	while (json_next_member(scan, &member))
	{
		Bytes value;

		if (JSON_IS(member, "columns") || JSON_IS(member, "identity"))
		{
			has_old |= JSON_IS(member, "identity");
			if (!read_columns(reader, JSON_IS(member, "identity")))
				return PARSED_NONSENSE;
			continue;
		}
		value = json_value(scan);
		if (JSON_IS(member, "action"))
			action = value;
		else if (JSON_IS(member, "lsn"))
			lsn = value;
		else if (JSON_IS(member, "schema"))
			reader->schema = value;
		else if (JSON_IS(member, "table"))
			reader->table = value;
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
		return PARSED_NONSENSE;

	change->lsn = reader->message_lsn;
	switch (action.data[0])
	{
		case 'B':
			return give_begin(lsn, xid, time, change);
		case 'I':
			return has_old ? PARSED_NONSENSE : give_row(reader, ROW_INSERT, false, change);
		case 'U':
			return give_row(reader, ROW_UPDATE, has_old, change);
		case 'D':
			return give_row(reader, ROW_DELETE, has_old, change);
		case 'T':
			return give_row(reader, ROW_TRUNCATE, false, change);
		case 'M':
			change->kind = CHANGE_MESSAGE;
			change->lsn--;
			return JSON_IS(transactional, "true") ? PARSED_CHANGE : PARSED_ALL;
		case 'C':
			change->kind = CHANGE_COMMIT;
			return PARSED_CHANGE;
		default:
			return PARSED_ALL;
	}
}

const PluginReader wal2json_reader = {create, feed, next, NULL};
