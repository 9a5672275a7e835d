/* Each message has its length in the byte before it. */
#include "postgres.h"

#include "support.h"

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	void *state = pgoutput_reader.create();

	for (size_t at = 1, length; at < size; at += length + 1)
	{
		length = Min(data[at - 1], size - at);
		if (!support_decode(&pgoutput_reader, state, support_copy(data + at, length), length))
			break;
	}
	support_reset();
	return 0;
}
