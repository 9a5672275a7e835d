/* Each line is a message. Its length decides how many notices of NaN came before it. */
#include "postgres.h"

#include "source/special_numbers.h"
#include "support.h"

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	void *state = wal2json_reader.create();

	for (size_t at = 0, length; at < size; at += length + 1)
	{
		const uint8 *end = memchr(data + at, '\n', size - at);
		List *notices = NIL;
		Bytes message;

		length = end ? (size_t) (end - data) - at : size - at;
		message = (Bytes){support_copy(data + at, length), length};
		for (size_t i = 0; i < length % 3; i++)
			notices = lappend(notices, "-Infinity");
		if (notices)
			message = special_numbers_restore(message, notices);
		if (!support_decode(&wal2json_reader, state, unconstify(char *, message.data),
							message.length))
			break;
	}
	support_reset();
	return 0;
}
