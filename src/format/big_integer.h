/*
 * From decimal digits to the bytes of Java's BigInteger, which a precise decimal is sent as.
 */
#ifndef PGLSN_FORMAT_BIG_INTEGER_H
#define PGLSN_FORMAT_BIG_INTEGER_H

#include "common/bytes.h"

/* Two's complement in the fewest bytes, the highest first. `digits` has nothing but digits. */
extern Bytes big_integer_bytes(Bytes digits, bool negative);

#endif
