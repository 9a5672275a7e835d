/*
 * Between the database's encoding and UTF-8, without raising an error over any text.
 * SQL_ASCII says nothing about its bytes, so they pass unchanged.
 */
#ifndef PGLSN_ENCODING_H
#define PGLSN_ENCODING_H

#include "server/row.h"

/* Looks up the conversions. Call it in a transaction; the others then need none. */
extern void encoding_init(void);

/* False, leaving the text alone, if it has a character with no equivalent. */
extern bool encoding_to_utf8(Bytes *text);

/* A copy, which is left as it was if it cannot be converted. */
static inline Bytes
encoding_utf8_copy(const char *text)
{
	Bytes bytes = bytes_of(pstrdup(text));

	encoding_to_utf8(&bytes);
	return bytes;
}

/* Between two other encodings. It needs a transaction, and is NULL if no text would change. */
typedef struct Recoder Recoder;
extern Recoder *encoding_find_recoder(int from, int to);
extern bool encoding_recode(Recoder *recoder, Bytes *text);

/* Text that is valid in the database, with \xNN for each byte that could not be. */
extern char *encoding_from_utf8(Bytes text);

/* Valid UTF-8 that fits in `size` bytes with its terminator, for shared memory. */
extern void encoding_publish(char *target, size_t size, const char *text);

#endif
