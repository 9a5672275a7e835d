/* The first byte says into frames of what size to cut the rest. */
#include "postgres.h"

#include "decoder/frame.h"
#include "support.h"

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	void *state = native_reader.create();

	for (size_t at = 1, length; at < size; at += length)
	{
		char *frame;

		length = Min((size_t) data[0] + 1, size - at);
		frame = support_copy(data + at - 1, length + 1);
		frame[0] = FRAME_VERSION;
		if (!support_decode(&native_reader, state, frame, length + 1))
			break;
	}
	support_reset();
	return 0;
}
