/*
 * Base64 for bulk data. Both functions give the results of the server's pg_b64_encode() and
 * pg_b64_decode(), which take a byte at a time.
 */
#ifndef PGLSN_SERVER_BASE64_H
#define PGLSN_SERVER_BASE64_H

#include "common/bytes.h"

static inline size_t
base64_length(size_t bytes)
{
	return (bytes + 2) / 3 * 4;
}

/* Writes base64_length() characters, and no zero byte after them. */
extern void base64_encode(Bytes bytes, char *text);

/* In the current memory context. NULL_BYTES if the text is not base64. */
extern Bytes base64_decode(Bytes text);

#endif
