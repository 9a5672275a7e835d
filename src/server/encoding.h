/*
 * Between the database's encoding and UTF-8, without raising an error over any text.
 * SQL_ASCII says nothing about its bytes, so they pass unchanged.
 */
#ifndef PGLSN_SERVER_ENCODING_H
#define PGLSN_SERVER_ENCODING_H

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

/*
 * A remote server's encoding, where it is not this database's. That server is asked to convert
 * nothing, since one character without an equivalent would end its stream, or fail a query of its
 * catalog. The relay converts, and such a character then costs one row at most.
 */
typedef struct RemoteEncoding RemoteEncoding;

/* From the name in server_encoding. NULL if its text can be taken for this database's. */
extern const RemoteEncoding *encoding_of_remote(const char *name);

/* As encoding_to_utf8(), for a value in that encoding, or with NULL in this database's. */
extern bool encoding_value_to_utf8(const RemoteEncoding *encoding, Bytes *value);

/*
 * Copies of names, statements and messages; the encoding may be NULL. Each byte of a character that
 * this database lacks is spelled like <byte-81> here, and is that byte again on the way back, so
 * the name still finds its table. A character that the remote server lacks is an error.
 */
extern char *encoding_from_remote(const RemoteEncoding *encoding, const char *text);
extern const char *encoding_to_remote(const RemoteEncoding *encoding, const char *text);

/* Text that is valid in the database, with \xNN for each byte that could not be. */
extern char *encoding_from_utf8(Bytes text);

/* Valid UTF-8 that fits in `size` bytes with its terminator, for shared memory. */
extern void encoding_publish(char *target, size_t size, const char *text);

#endif
