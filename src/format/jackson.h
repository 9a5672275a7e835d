/*
 * JSON as Jackson spells it, and so Kafka Connect. A key's bytes decide its partition.
 */
#ifndef PGLSN_JACKSON_H
#define PGLSN_JACKSON_H

#include "lib/stringinfo.h"

#include "common/bytes.h"

/*
 * Appends JSON in UTF-8 with a pair of escapes for each character beyond U+FFFF, and with capitals
 * in each \u escape. Anything that is not valid is appended as it is.
 */
extern void jackson_respell(StringInfo out, Bytes json);

#endif
