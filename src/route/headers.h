/*
 * Record headers to and from JSON objects.
 */
#ifndef PGLSN_HEADERS_H
#define PGLSN_HEADERS_H

#include "lib/stringinfo.h"

#include "event.h"

extern void headers_add(StringInfo headers, Bytes name, Bytes value);

/*
 * Adds a header for each member of an object in UTF-8, except one named like the relay's own id.
 * False, with nothing added, if the text is not an object.
 */
extern bool headers_add_json(StringInfo headers, Bytes json);

extern bool headers_contain(Bytes headers, const char *name);

/* An object of strings and nulls in the database's encoding. */
extern char *headers_to_json(Bytes headers);

#endif
