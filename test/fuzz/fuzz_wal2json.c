/* Each line is a message. */
#include "postgres.h"

#include "support.h"

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	void *state = wal2json_decoder.create();

	for (size_t at = 0, length; at < size; at += length + 1)
	{
		const uint8 *end = memchr(data + at, '\n', size - at);

		length = end ? (size_t) (end - data) - at : size - at;
		if (!support_decode(&wal2json_decoder, state, support_copy(data + at, length), length))
			break;
	}
	support_reset();
	return 0;
}
