/*
 * Parses the frames of the native plugin; see decoder/frame.h.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/memutils.h"

#include "decoder/frame.h"
#include "source/reader.h"
#include "server/packing.h"

#define CACHE_LINE 64
#define PREFETCH_LINES 4
#define PREFETCH_DISTANCE 1024

typedef struct Native
{
	MemoryContext context;
	Unpacker frame;
	StringInfoData pieces; /* of an item that spans frames */
	bool pieces_used;	   /* the last change was read from them */
	RowShape *shapes[FRAME_SHAPES];
	Bytes values[MaxHeapAttributeNumber];
	Bytes old[MaxHeapAttributeNumber];
} Native;

static void *
create(void)
{
	Native *reader = palloc0(sizeof(Native));

	reader->context = CurrentMemoryContext;
	initStringInfo(&reader->pieces);
	return reader;
}

static void
feed(void *state, char *data, size_t length, XLogRecPtr lsn)
{
	Native *reader = state;

	reader->frame = unpacker_of((Bytes){data, length});
	if (unpack_uint8(&reader->frame) != FRAME_VERSION)
		reader->frame.failed = true;
}

/* The size of the item that starts these bytes, or that of a header if they do not tell yet. */
static size_t
item_size(Bytes start)
{
	Unpacker header = unpacker_of(start);

	unpack_uint8(&header);
	return ITEM_HEADER_SIZE + (size_t) unpack_uint32(&header);
}

static void
release(void *state)
{
	Native *reader = state;
	StringInfo pieces = &reader->pieces;

	if (!reader->pieces_used)
		return;
	if (pieces->maxlen > 16 * FRAME_SIZE)
		pieces->data = repalloc(pieces->data, pieces->maxlen = FRAME_SIZE);
	resetStringInfo(pieces);
	reader->pieces_used = false;
}

/*
 * The decoder wrote the frame on another core, and each item's place is known only from the length
 * of the one before. So the processor is told which lines it will need a few rows from here.
 */
static inline void
prefetch_ahead(const Unpacker *frame)
{
	if (frame->left > PREFETCH_DISTANCE + PREFETCH_LINES * CACHE_LINE)
		for (int i = 0; i < PREFETCH_LINES; i++)
			__builtin_prefetch(frame->at + PREFETCH_DISTANCE + i * CACHE_LINE);
}

static Parsed
next_item(Native *reader, Bytes *item)
{
	StringInfo pieces = &reader->pieces;
	Unpacker *frame = &reader->frame;
	size_t size;

	release(reader);
	if (frame->failed)
		return PARSED_NONSENSE;
	if (pieces->len == 0 && (size = item_size((Bytes){frame->at, frame->left})) <= frame->left)
	{
		*item = unpack_raw(frame, size);
		prefetch_ahead(frame);
		return PARSED_CHANGE;
	}
	while ((size = item_size(packed_bytes(pieces))) > (size_t) pieces->len)
	{
		Bytes piece;

		if (size > ITEM_MAX_BYTES)
			return PARSED_NONSENSE;
		if (frame->left == 0)
			return PARSED_ALL;
		piece = unpack_raw(frame, Min(frame->left, size - pieces->len));
		appendBinaryStringInfoNT(pieces, piece.data, (int) piece.length);
	}
	*item = packed_bytes(pieces);
	reader->pieces_used = true;
	return PARSED_CHANGE;
}

static bool
read_shape(Native *reader, Unpacker *body)
{
	RowShape **place = &reader->shapes[unpack_uint8(body)];
	uint32 depth = unpack_uint32(body);
	uint32 count = unpack_uint32(body);
	RowShape *shape;

	if (depth == 0 || depth > body->left || count > MaxHeapAttributeNumber)
		return false;
	if (*place)
		MemoryContextDelete((*place)->context);
	shape = *place = shape_create(reader->context, (int) depth, (int) count);
	for (uint32 i = 0; i < depth; i++)
	{
		shape->lineage[i].oid = unpack_uint32(body);
		shape->lineage[i].schema = shape_copy_name(shape, unpack_bytes(body));
		shape->lineage[i].name = shape_copy_name(shape, unpack_bytes(body));
	}
	for (uint32 i = 0; i < count; i++)
	{
		shape->columns[i].name = shape_copy_name(shape, unpack_bytes(body));
		shape->columns[i].type = unpack_uint32(body);
	}
	return true;
}

static Bytes *
read_image(Unpacker *body, int count, Bytes *values)
{
	for (int i = 0; i < count; i++)
	{
		uint32 length = unpack_uint32(body);

		values[i] = length == PACKED_NULL	  ? NULL_BYTES
					: length == PACKED_ABSENT ? ABSENT_VALUE
											  : unpack_raw(body, length);
	}
	return values;
}

static bool
read_row(Native *reader, ItemType type, Unpacker *body, Change *change)
{
	Row *row = &change->row;
	uint8 parts;

	change->kind = CHANGE_ROW;
	*row = (Row){.shape = reader->shapes[unpack_uint8(body)]};
	if (!row->shape)
		return false;
	change->lsn = unpack_uint64(body);
	row->oversized = unpack_uint8(body) != 0;
	if (type == ITEM_ROW)
	{
		row->values = reader->values;
		for (int i = 0; i < row->shape->column_count; i++)
			row->values[i] = unpack_bytes(body);
		return true;
	}
	row->action = (RowAction) unpack_uint8(body);
	parts = unpack_uint8(body);
	if (parts & PART_NEW_ROW)
		row->values = read_image(body, row->shape->column_count, reader->values);
	if (parts & PART_OLD_ROW)
		row->old = read_image(body, row->shape->column_count, reader->old);
	return row->action > ROW_INSERT && row->action <= ROW_TRUNCATE;
}

static bool
read_item(Native *reader, ItemType type, Unpacker *body, Change *change)
{
	switch (type)
	{
		case ITEM_BEGIN:
			change->kind = CHANGE_BEGIN;
			change->lsn = unpack_uint64(body);
			change->commit_time = (TimestampTz) unpack_uint64(body);
			change->xid = unpack_uint32(body);
			return true;
		case ITEM_SHAPE:
			return read_shape(reader, body);
		case ITEM_ROW:
		case ITEM_CHANGE:
			return read_row(reader, type, body, change);
		case ITEM_MESSAGE:
			change->kind = CHANGE_MESSAGE;
			change->lsn = unpack_uint64(body) - 1;
			change->message = unpack_bytes(body);
			return true;
		case ITEM_COMMIT:
			change->kind = CHANGE_COMMIT;
			change->lsn = unpack_uint64(body);
			return true;
	}
	return false;
}

static Parsed
next(void *state, Change *change)
{
	Native *reader = state;
	Parsed result;
	Bytes item;

	while ((result = next_item(reader, &item)) == PARSED_CHANGE)
	{
		Unpacker body = unpacker_of(item);
		ItemType type = (ItemType) unpack_uint8(&body);

		unpack_uint32(&body);
		if (!read_item(reader, type, &body, change) || body.failed || body.left != 0)
			return PARSED_NONSENSE;
		if (type != ITEM_SHAPE)
			break;
	}
	return result;
}

const PluginReader native_reader = {create, feed, next, release};
