/*
 * Decodes version 1 of the logical replication protocol, with values as text. It gives only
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
	Pgoutput *decoder = palloc0(sizeof(Pgoutput));

	decoder->context = CurrentMemoryContext;
	return decoder;
}

static void
feed(void *state, char *data, size_t length, XLogRecPtr lsn)
{
	Pgoutput *decoder = state;

	decoder->message = unpacker_of((Bytes){data, length});
	decoder->message_lsn = lsn;
	decoder->fed = true;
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
place_of(Pgoutput *decoder, Oid table)
{
	Described **place = &decoder->tables[table % BUCKETS];

	while (*place && (*place)->shape->lineage->oid != table)
		place = &(*place)->next;
	return place;
}

static bool
read_relation(Pgoutput *decoder, Unpacker *in)
{
	Oid table = unpack_uint32(in);
	Bytes schema = unpack_name(in), name = unpack_name(in);
	int count = (unpack_uint8(in), unpack_count(in)); /* after its replica identity */
	Described **place = place_of(decoder, table);
	Described *old = *place;
	RowShape *shape;

	if (in->failed || !OidIsValid(table) || count > MaxHeapAttributeNumber)
		return false;
	shape = shape_create(decoder->context, 1, count);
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
static Decoded
read_insert(Pgoutput *decoder, Unpacker *in, Change *change)
{
	const Described *table = *place_of(decoder, unpack_uint32(in));

	if (!table || unpack_uint8(in) != 'N' || unpack_count(in) != table->shape->column_count)
		return DECODED_NONSENSE;
	for (int i = 0; i < table->shape->column_count; i++)
	{
		uint8 kind = unpack_uint8(in);
		Bytes value = kind == 't' ? unpack_raw(in, unpack_uint32(in)) : NULL_BYTES;

		if (kind == 'u')
		{
			unpack_raw(in, in->left);
			return DECODED_ALL;
		}
		if (kind != 't' && kind != 'n')
			return DECODED_NONSENSE;
		decoder->values[i] = value_from_output(value, table->shape->columns[i].type);
	}
	change->kind = CHANGE_ROW;
	change->lsn = decoder->message_lsn;
	change->row = (Row){.shape = table->shape, .values = decoder->values};
	return DECODED_CHANGE;
}

static Decoded
read_message(Pgoutput *decoder, Unpacker *in, Change *change)
{
	switch (unpack_uint8(in))
	{
		case 'B':
			change->kind = CHANGE_BEGIN;
			change->lsn = unpack_uint64(in);
			change->commit_time = (TimestampTz) unpack_uint64(in);
			change->xid = unpack_uint32(in);
			return change->lsn && change->xid ? DECODED_CHANGE : DECODED_NONSENSE;
		case 'R':
			return read_relation(decoder, in) ? DECODED_ALL : DECODED_NONSENSE;
		case 'I':
			return read_insert(decoder, in, change);
		case 'C':
			unpack_raw(in, 1 + sizeof(uint64)); /* flags, and the start of the commit record */
			change->kind = CHANGE_COMMIT;
			change->lsn = unpack_uint64(in);
			unpack_uint64(in);
			return DECODED_CHANGE;
		case 'U': /* update */
		case 'D': /* delete */
		case 'T': /* truncate */
		case 'O': /* origin */
		case 'Y': /* type */
			unpack_raw(in, in->left);
			return DECODED_ALL;
		default:
			return DECODED_NONSENSE;
	}
}

static Decoded
next(void *state, Change *change)
{
	Pgoutput *decoder = state;
	Unpacker *in = &decoder->message;
	Decoded decoded;

	if (!decoder->fed)
		return DECODED_ALL;
	decoder->fed = false;
	decoded = read_message(decoder, in, change);
	return in->failed || in->left > 0 ? DECODED_NONSENSE : decoded;
}

const Decoder pgoutput_decoder = {create, feed, next, NULL};
