/*
 * The building blocks of every binary format here: big-endian integers, and byte strings behind a
 * 32-bit length that is all ones for null.
 *
 * An Unpacker never reads past its end. After an overrun it yields zeros and nulls and stays
 * `failed`, so a caller checks once, when it has read everything.
 */
#ifndef PGLSN_COMMON_UNPACKER_H
#define PGLSN_COMMON_UNPACKER_H

#include <arpa/inet.h>

#include "common/bytes.h"

#define PACKED_NULL UINT32_MAX

typedef struct Unpacker
{
	const char *at;
	size_t left;
	bool failed;
} Unpacker;

static inline Unpacker
unpacker_of(Bytes bytes)
{
	return (Unpacker){bytes.data, bytes.length, false};
}

static inline Bytes
unpack_raw(Unpacker *in, size_t length)
{
	Bytes bytes = {in->at, length};

	if (length > in->left || in->failed)
	{
		in->failed = true;
		in->left = 0;
		return NULL_BYTES;
	}
	in->at += length;
	in->left -= length;
	return bytes;
}

static inline uint8_t
unpack_uint8(Unpacker *in)
{
	Bytes bytes = unpack_raw(in, 1);

	return bytes.data ? (uint8_t) bytes.data[0] : 0;
}

static inline uint32_t
unpack_uint32(Unpacker *in)
{
	uint32_t value = 0;
	Bytes bytes = unpack_raw(in, sizeof(value));

	if (bytes.data)
		memcpy(&value, bytes.data, sizeof(value));
	return ntohl(value);
}

static inline uint64_t
unpack_uint64(Unpacker *in)
{
	uint64_t high = unpack_uint32(in);

	return high << 32 | unpack_uint32(in);
}

static inline Bytes
unpack_bytes(Unpacker *in)
{
	uint32_t length = unpack_uint32(in);

	return length == PACKED_NULL ? NULL_BYTES : unpack_raw(in, length);
}

/* Steps through Record.headers. */
static inline bool
unpack_header(Unpacker *in, Bytes *name, Bytes *value)
{
	if (in->left == 0)
		return false;
	*name = unpack_bytes(in);
	*value = unpack_bytes(in);
	return !in->failed && name->data;
}

/* Whether unpack_header() can step through all of these bytes. */
static inline bool
unpack_are_headers(Bytes pairs)
{
	Bytes name, value;

	for (Unpacker in = unpacker_of(pairs); in.left > 0;)
		if (!unpack_header(&in, &name, &value))
			return false;
	return true;
}

#endif
