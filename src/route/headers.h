/*
 * Record headers to and from JSON.
 */
#ifndef PGLSN_ROUTE_HEADERS_H
#define PGLSN_ROUTE_HEADERS_H

#include "lib/stringinfo.h"

#include "server/row.h"

extern void headers_add(StringInfo headers, Bytes name, Bytes value);

/* A copy of the headers, with one more at its end. */
extern Bytes headers_with(Bytes headers, const char *name, Bytes value);

#define HEADERS_FAULT "the headers are neither a JSON object nor an array of keys and values"

/*
 * Adds the headers in UTF-8 text, except one named like the relay's own id: {"name": value, ...} or
 * [{"key": "name", "value": value}, ...]. Blank text and null have none. False, with nothing added,
 * if the text is anything else.
 */
extern bool headers_add_json(StringInfo headers, Bytes json);

/* The value of the first header of that name; null if there is none. */
extern Bytes headers_find(Bytes headers, const char *name);

/* An object of strings and nulls in the database's encoding. */
extern char *headers_to_json(Bytes headers);

#endif
