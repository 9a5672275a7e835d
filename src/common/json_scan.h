/*
 * A pull scanner for JSON that decodes strings where they lie.
 *
 * The server's parser does not suit the relay's hot path: it copies every string, wants valid text
 * in a known encoding, which wal2json does not promise, and on some versions raises errors. This
 * one checks structure only. After a mistake it stays `failed` and yields nothing more.
 */
#ifndef PGLSN_COMMON_JSON_SCAN_H
#define PGLSN_COMMON_JSON_SCAN_H

#include "common/bytes.h"

typedef struct JsonScan
{
	char *at;
	char *end;
	bool opened; /* the last token was [ or { */
	bool failed;
} JsonScan;

extern JsonScan json_scan(char *text, size_t length);

/* The first character of the next token, or 0. */
extern char json_peek(JsonScan *scan);

/* Enters an object or array, given its opening bracket. */
extern void json_open(JsonScan *scan, char bracket);

/* Each moves to the next value, which the caller must then read, or leaves the container. */
extern bool json_next_member(JsonScan *scan, Bytes *name);
extern bool json_next_element(JsonScan *scan);

/* A string is decoded, with \u escapes as UTF-8; null is null; all else is its own JSON text. */
extern Bytes json_value(JsonScan *scan);

/* Whether all of the text was read without a mistake. */
extern bool json_finished(JsonScan *scan);

/* The value of a run of digits in base 10 or 16. Stops at the first other character. */
extern uint64_t json_digits(Bytes text, int base);

#define JSON_IS(bytes, literal)                                                                    \
	((bytes).length == sizeof(literal) - 1 &&                                                      \
	 memcmp((bytes).data, literal, sizeof(literal) - 1) == 0)

#endif
