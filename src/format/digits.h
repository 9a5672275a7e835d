/*
 * Prints integers eight digits at a time.
 */
#ifndef PGLSN_FORMAT_DIGITS_H
#define PGLSN_FORMAT_DIGITS_H

#include "port/pg_bitutils.h"
#include "port/pg_bswap.h"

/* What digits_print() may write to, though its result may be shorter. */
#define DIGITS_ROOM 24

#define DIGITS_GROUP UINT64CONST(100000000)

/*
 * The eight digits of a number below DIGITS_GROUP, as a byte of 0 to 9 each, with the first digit
 * in the lowest byte. The number is split into two halves, and then all parts are split at once:
 * for a part below 10,000, * 5243 >> 19 is / 100, and for one below 100, * 103 >> 10 is / 10.
 */
static inline uint64
digits_spread(uint64 number)
{
	uint64 fours = number / 10000 | number % 10000 << 32;
	uint64 hundreds = fours * 5243 >> 19 & UINT64CONST(0x0000007F0000007F);
	uint64 twos = hundreds | (fours - 100 * hundreds) << 16;
	uint64 tens = twos * 103 >> 10 & UINT64CONST(0x000F000F000F000F);

	return tens | (twos - 10 * tens) << 8;
}

/* Prints a number below DIGITS_GROUP as `count` digits, 1 to 8. It writes to 8 bytes all the same.
 */
static inline char *
digits_put(char *at, uint64 number, int count)
{
	uint64 text = (digits_spread(number) | UINT64CONST(0x3030303030303030)) >> 8 * (8 - count);

#ifdef WORDS_BIGENDIAN
	text = pg_bswap64(text);
#endif
	memcpy(at, &text, sizeof(text));
	return at + count;
}

/* How many digits a number below DIGITS_GROUP has. 1233 / 4096 is about the logarithm of 2. */
static inline int
digits_count(uint32 number)
{
	static const uint32 powers[] = {0, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};
	int guess = (pg_leftmost_one_pos32(number | 1) + 1) * 1233 >> 12;

	return guess + (number >= powers[guess]);
}

/* As pg_lltoa(), but it returns the end, and adds no terminator. */
static inline char *
digits_print(char *at, int64 integer)
{
	uint64 number = integer < 0 ? -(uint64) integer : (uint64) integer;
	uint64 groups[2];
	int count = 0;

	*at = '-';
	at += integer < 0;
	for (; number >= DIGITS_GROUP; number /= DIGITS_GROUP)
		groups[count++] = number % DIGITS_GROUP;
	at = digits_put(at, number, digits_count((uint32) number));
	while (count > 0)
		at = digits_put(at, groups[--count], 8);
	return at;
}

#endif
