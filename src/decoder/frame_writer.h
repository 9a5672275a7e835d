/*
 * Gathers the native plugin's items into frames (decoder/frame.h), and hands each frame on.
 *
 * The relay reads an item where it lies only if the item is in one frame. So an item that does not
 * fit into what is left of a frame begins the next, and only one larger than a frame is cut.
 */
#ifndef PGLSN_DECODER_FRAME_WRITER_H
#define PGLSN_DECODER_FRAME_WRITER_H

#include "port/pg_bswap.h"

#include "common/bytes.h"
#include "decoder/frame.h"

/* The frame lasts until this returns. It must not write to the FrameWriter. */
typedef void (*FrameSink)(void *argument, Bytes frame);

typedef struct FrameWriter
{
	char *frame; /* the version byte, and room for FRAME_SIZE more */
	char *at;
	char *end;
	FrameSink sink;
	void *argument;
} FrameWriter;

/* The frame's memory is of the current context. */
extern void frame_writer_init(FrameWriter *writer, FrameSink sink, void *argument);

/* Hands on what has been gathered, if anything has. */
extern void frame_writer_flush(FrameWriter *writer);

/* For frame_put(), when the bytes do not fit into this frame. */
extern void frame_put_across(FrameWriter *writer, Bytes bytes);

static inline void
frame_put(FrameWriter *writer, const void *data, size_t length)
{
	char *at = writer->at;

	if (unlikely(length > (size_t) (writer->end - at)))
		frame_put_across(writer, (Bytes){data, length});
	else
		writer->at = (char *) memcpy(at, data, length) + length;
}

static inline void
frame_put_uint8(FrameWriter *writer, uint8 value)
{
	frame_put(writer, &value, sizeof(value));
}

static inline void
frame_put_uint32(FrameWriter *writer, uint32 value)
{
	value = pg_hton32(value);
	frame_put(writer, &value, sizeof(value));
}

static inline void
frame_put_uint64(FrameWriter *writer, uint64 value)
{
	value = pg_hton64(value);
	frame_put(writer, &value, sizeof(value));
}

/* The caller must then put exactly `size` bytes. */
static inline void
frame_start_item(FrameWriter *writer, ItemType type, size_t size)
{
	if (unlikely(ITEM_HEADER_SIZE + size > (size_t) (writer->end - writer->at)))
		frame_writer_flush(writer);
	frame_put_uint8(writer, (uint8) type);
	frame_put_uint32(writer, (uint32) size);
}

#endif
