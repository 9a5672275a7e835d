/*
 * JSON as Jackson spells it, and so Kafka Connect. A key's bytes decide its partition.
 */
#ifndef PGLSN_FORMAT_JACKSON_H
#define PGLSN_FORMAT_JACKSON_H

#include "lib/stringinfo.h"

#include "common/bytes.h"

/*
 * Appends JSON in UTF-8 with a pair of escapes for each character beyond U+FFFF, and with capitals
 * in each \u escape. Anything that is not valid is appended as it is.
 */
extern void jackson_respell(StringInfo out, Bytes json);

/* Appends UTF-8 as a string in that spelling. */
extern void jackson_append_string(StringInfo out, Bytes text);

/* The same as Jackson writes it into a Java string, where no character needs a pair of escapes. */
extern void jackson_append_inner_string(StringInfo out, Bytes text);

/* A string in the object that is being written; nothing if it is NULL. */
extern void jackson_append_member(StringInfo out, const char *name, const char *text);

#endif
