/*
 * Parses version 1 of the logical replication protocol, with values as text. It gives only
 * inserts, whatever else the publication has.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "utils/memutils.h"

#include "common/unpacker.h"
#include "server/value.h"
#include "source/reader.h"

#define BUCKETS 256

typedef struct Described
{
	RowShape *shape; /* whose context holds this too */
	struct Described *next;
} Described;

typedef struct Pgoutput
{
	MemoryContext context;
	Unpacker message;
	XLogRecPtr message_lsn;
	bool fed;
	Described *tables[BUCKETS]; /* each is described once, and again after it has changed */
	Bytes values[MaxHeapAttributeNumber];
} Pgoutput;

static void *
create(void)
{
	Pgoutput *reader = palloc0(sizeof(Pgoutput));

	reader->context = CurrentMemoryContext;
	return reader;
}

static void
feed(void *state, char *data, size_t length, XLogRecPtr lsn)
{
	Pgoutput *reader = state;

	reader->message = unpacker_of((Bytes){data, length});
	reader->message_lsn = lsn;
	reader->fed = true;
}

static int
unpack_count(Unpacker *in)
{
	int high = unpack_uint8(in);

	return high << 8 | unpack_uint8(in);
}

static Bytes
unpack_name(Unpacker *in)
{
	Bytes name = unpack_raw(in, in->left ? strnlen(in->at, in->left) : 0);

	unpack_uint8(in);
	return name;
}

static Described **
place_of(Pgoutput *reader, Oid table)
{
	Described **place = &reader->tables[table % BUCKETS];

	while (*place && (*place)->shape->lineage->oid != table)
		place = &(*place)->next;
	return place;
}

static bool
read_relation(Pgoutput *reader, Unpacker *in)
{
	Oid table = unpack_uint32(in);
	Bytes schema = unpack_name(in), name = unpack_name(in);
	int count = (unpack_uint8(in), unpack_count(in)); /* after its replica identity */
	Described **place = place_of(reader, table);
	Described *old = *place;
	RowShape *shape;

	if (in->failed || !OidIsValid(table) || count > MaxHeapAttributeNumber)
		return false;
	shape = shape_create(reader->context, 1, count);
	*shape->lineage =
		(TableName){table, shape_copy_name(shape, schema.length ? schema : bytes_of("pg_catalog")),
					shape_copy_name(shape, name)};
	for (int i = 0; i < count; i++)
	{
		unpack_uint8(in); /* whether it is of the key */
		shape->columns[i].name = shape_copy_name(shape, unpack_name(in));
		shape->columns[i].type = unpack_uint32(in);
		unpack_uint32(in); /* its type's modifier */
	}
	*place = MemoryContextAllocZero(shape->context, sizeof(Described));
	**place = (Described){shape, old ? old->next : NULL};
	if (old)
		MemoryContextDelete(old->shape->context);
	return true;
}

/*
 * An update that moves a row into a publication's row filter comes as an insert. Only such a one
 * can lack a value, the long one that it left unchanged, and it is passed over like any update.
 */
static Parsed
read_insert(Pgoutput *reader, Unpacker *in, Change *change)
{
	const Described *table = *place_of(reader, unpack_uint32(in));

	if (!table || unpack_uint8(in) != 'N' || unpack_count(in) != table->shape->column_count)
		return PARSED_NONSENSE;
	for (int i = 0; i < table->shape->column_count; i++)
	{
		uint8 kind = unpack_uint8(in);
		Bytes value = kind == 't' ? unpack_raw(in, unpack_uint32(in)) : NULL_BYTES;

		if (kind == 'u')
		{
			unpack_raw(in, in->left);
			return PARSED_ALL;
		}
		if (kind != 't' && kind != 'n')
			return PARSED_NONSENSE;
		reader->values[i] = value_from_output(value, table->shape->columns[i].type);
	}
	change->kind = CHANGE_ROW;
	change->lsn = reader->message_lsn;
	change->row = (Row){.shape = table->shape, .values = reader->values};
	return PARSED_CHANGE;
}

static Parsed
read_message(Pgoutput *reader, Unpacker *in, Change *change)
{
	switch (unpack_uint8(in))
	{
		case 'B':
			change->kind = CHANGE_BEGIN;
			change->lsn = unpack_uint64(in);
			change->commit_time = (TimestampTz) unpack_uint64(in);
			change->xid = unpack_uint32(in);
			return change->lsn && change->xid ? PARSED_CHANGE : PARSED_NONSENSE;
		case 'R':
			return read_relation(reader, in) ? PARSED_ALL : PARSED_NONSENSE;
		case 'I':
			return read_insert(reader, in, change);
		case 'C':
			unpack_raw(in, 1 + sizeof(uint64)); /* flags, and the start of the commit record */
			change->kind = CHANGE_COMMIT;
			change->lsn = unpack_uint64(in);
			unpack_uint64(in);
			return PARSED_CHANGE;
		case 'U': /* update */
		case 'D': /* delete */
		case 'T': /* truncate */
		case 'O': /* origin */
		case 'Y': /* type */
			unpack_raw(in, in->left);
			return PARSED_ALL;
		default:
			return PARSED_NONSENSE;
	}
}

static Parsed
next(void *state, Change *change)
{
	Pgoutput *reader = state;
	Unpacker *in = &reader->message;
	Parsed parsed;

	if (!reader->fed)
		return PARSED_ALL;
	reader->fed = false;
	parsed = read_message(reader, in, change);
	return in->failed || in->left > 0 ? PARSED_NONSENSE : parsed;
}

const PluginReader pgoutput_reader = {create, feed, next, NULL};
