/*
 * Avro's form of an integer.
 */
#ifndef PGLSN_COMMON_ZIGZAG_H
#define PGLSN_COMMON_ZIGZAG_H

#include "common/bytes.h"

#define ZIGZAG_MOST_BYTES 10

/* Returns how many bytes it has written. */
static inline size_t
zigzag_put(char *room, int64_t value)
{
	uint64_t bits = (uint64_t) value << 1 ^ (value < 0 ? UINT64_MAX : 0);
	size_t length = 0;

	for (; bits >= 0x80; bits >>= 7)
		room[length++] = (char) (bits | 0x80);
	room[length++] = (char) bits;
	return length;
}

#endif
