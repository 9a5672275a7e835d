/*
 * Writes what common/unpacker.h reads.
 */
#ifndef PGLSN_SERVER_PACKING_H
#define PGLSN_SERVER_PACKING_H

#include "lib/stringinfo.h"
#include "port/pg_bswap.h"

#include "common/unpacker.h"
#include "server/row.h"

/* Room at the end. The server's own functions cost a call or two more, many times a record. */
static inline char *
pack_reserve(StringInfo out, size_t size)
{
	if (unlikely(out->len + size >= (size_t) out->maxlen))
		enlargeStringInfo(out, (int) size);
	return out->data + out->len;
}

/* Appends the bytes alone, with no length before them and no terminator. */
static inline void
pack_raw(StringInfo out, Bytes bytes)
{
	memcpy(pack_reserve(out, bytes.length), bytes.data, bytes.length);
	out->len += (int) bytes.length;
}

#define PACK_LITERAL(out, literal) pack_raw(out, (Bytes){literal, sizeof(literal) - 1})

static inline void
pack_uint32(StringInfo out, uint32 value)
{
	value = pg_hton32(value);
	pack_raw(out, (Bytes){(const char *) &value, sizeof(value)});
}

static inline void
pack_uint64(StringInfo out, uint64 value)
{
	value = pg_hton64(value);
	pack_raw(out, (Bytes){(const char *) &value, sizeof(value)});
}

static inline void
pack_bytes(StringInfo out, Bytes bytes)
{
	pack_uint32(out, bytes.data ? (uint32) bytes.length : PACKED_NULL);
	if (bytes.data)
		pack_raw(out, bytes);
}

static inline Bytes
packed_bytes(const StringInfoData *packed)
{
	return (Bytes){packed->data, (size_t) packed->len};
}

/* As initStringInfo(), with room for that many bytes. */
static inline void
pack_begin(StringInfo out, size_t size)
{
	*out = (StringInfoData){.data = palloc(size + 1), .maxlen = (int) size + 1};
	out->data[0] = '\0';
}

#endif
