/*
 * What a FrameWriter does once for each frame. The work for each value is inline, in the header.
 */
#include "postgres.h"

#include "decoder/frame_writer.h"

void
frame_writer_init(FrameWriter *writer, FrameSink sink, void *argument)
{
	char *frame = palloc(1 + FRAME_SIZE);

	frame[0] = FRAME_VERSION;
	*writer = (FrameWriter){frame, frame + 1, frame + 1 + FRAME_SIZE, sink, argument};
}

void
frame_writer_flush(FrameWriter *writer)
{
	if (writer->at > writer->frame + 1)
		writer->sink(writer->argument, (Bytes){writer->frame, writer->at - writer->frame});
	writer->at = writer->frame + 1;
}

void
frame_put_across(FrameWriter *writer, Bytes bytes)
{
	while (bytes.length > 0)
	{
		size_t size;

		if (writer->at == writer->end)
			frame_writer_flush(writer);
		size = Min(bytes.length, (size_t) (writer->end - writer->at));
		memcpy(writer->at, bytes.data, size);
		writer->at += size;
		bytes = (Bytes){bytes.data + size, bytes.length - size};
	}
}
