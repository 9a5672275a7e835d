/*
 * A numeric can have 147,455 digits. To take them in one word at a time would cost the square of
 * that, so a long number is converted in halves, as high * 10^n + low, and the products are
 * Karatsuba's.
 *
 * A number here is an array of words, the lowest first. 10^WORD_DIGITS fits in a word, so a number
 * of n * WORD_DIGITS digits fits in n words. Every size below follows from that.
 */
#include "postgres.h"

#include "format/big_integer.h"

#ifdef HAVE_INT128
typedef uint64 Word;
typedef uint128 TwoWords;
#define WORD_DIGITS 19
#else
typedef uint32 Word;
typedef uint64 TwoWords;
#define WORD_DIGITS 9
#endif
#define WORD_BITS (8 * sizeof(Word))

/* Up to this many words, the schoolbook's ways are the faster. */
#define FEW_WORDS 32

/* Adds `other` times `factor` to `sum`, both of `count` words. Returns the carry. */
static inline Word
add_multiple(Word *sum, const Word *other, size_t count, Word factor)
{
	TwoWords carry = 0;

	for (size_t i = 0; i < count; i++, carry >>= WORD_BITS)
		sum[i] = (Word) (carry += (TwoWords) other[i] * factor + sum[i]);
	return (Word) carry;
}

/* The result must fit in `count` words. */
static void
add(Word *sum, size_t count, const Word *other, size_t other_count)
{
	Word carry = add_multiple(sum, other, other_count, 1);

	for (size_t i = other_count; carry && i < count; i++)
		carry = ++sum[i] == 0;
}

/* The result must not be negative. */
static void
subtract(Word *rest, size_t count, const Word *other, size_t other_count)
{
	Word borrow = 0;

	for (size_t i = 0; i < other_count || (borrow && i < count); i++)
	{
		TwoWords difference = (TwoWords) rest[i] - (i < other_count ? other[i] : 0) - borrow;

		rest[i] = (Word) difference;
		borrow = (Word) (difference >> WORD_BITS) & 1;
	}
}

/* Puts the sum of a number's lowest `low` words and its others in `low` + 1 words. */
static void
add_halves(Word *sum, const Word *number, size_t count, size_t low)
{
	memcpy(sum, number, low * sizeof(Word));
	sum[low] = 0;
	add(sum, low + 1, number + low, count - low);
}

/*
 * Both factors have `count` words, and the product twice as many. `scratch` needs 8 * `count`.
 *
 * With a = a1 * B + a0 and b = b1 * B + b0, the middle term a1 * b0 + a0 * b1 is
 * (a0 + a1) * (b0 + b1) - a0 * b0 - a1 * b1. So three products of half the size do for four.
 */
static void
multiply(Word *product, const Word *a, const Word *b, size_t count, Word *scratch)
{
	size_t low = (count + 1) / 2, high = count - low, wide = low + 1;
	Word *middle = scratch + 2 * wide;

	if (count <= FEW_WORDS)
	{
		memset(product, 0, count * sizeof(Word));
		for (size_t i = 0; i < count; i++)
			product[i + count] = b[i] ? add_multiple(product + i, a, count, b[i]) : 0;
		return;
	}
	multiply(product, a, b, low, scratch);
	multiply(product + 2 * low, a + low, b + low, high, scratch);
	add_halves(scratch, a, count, low);
	add_halves(scratch + wide, b, count, low);
	multiply(middle, scratch, scratch + wide, wide, middle + 2 * wide);
	subtract(middle, 2 * wide, product, 2 * low);
	subtract(middle, 2 * wide, product + 2 * low, 2 * high);
	add(product + low, 2 * count - low, middle, 2 * wide);
}

/* `words` must be zeros. */
static void
read_few(Bytes digits, Word *words)
{
	size_t count = 0;

	for (size_t at = 0; at < digits.length;)
	{
		TwoWords carry;
		Word next = 0, factor = 1;

		for (int i = 0; i < WORD_DIGITS && at < digits.length; i++, factor *= 10)
			next = next * 10 + (Word) (digits.data[at++] - '0');
		carry = next;
		for (size_t i = 0; i < count; i++, carry >>= WORD_BITS)
			words[i] = (Word) (carry += (TwoWords) words[i] * factor);
		if (carry)
			words[count++] = (Word) carry;
	}
}

/*
 * Fills `count` words, which must be zeros and be `width` times a power of two. It reads pieces of
 * `width` words, and then joins neighbours until one piece is left.
 */
static void
read_many(Bytes digits, Word *words, size_t count, size_t width)
{
	Word *power = palloc0(6 * count * sizeof(Word)); /* 10 to the number of a piece's digits */
	Word *product = power + count, *scratch = product + count;
	size_t piece_digits = width * WORD_DIGITS;
	char one_and_zeros[FEW_WORDS * WORD_DIGITS + 1];

	for (size_t at = 0, left = digits.length, length; left > 0; at += width, left -= length)
	{
		length = Min(left, piece_digits);
		read_few((Bytes){digits.data + left - length, length}, words + at);
	}
	memset(one_and_zeros, '0', sizeof(one_and_zeros));
	one_and_zeros[0] = '1';
	read_few((Bytes){one_and_zeros, piece_digits + 1}, power);
	for (; width < count; width *= 2)
	{
		for (Word *pair = words; pair < words + count; pair += 2 * width)
		{
			multiply(product, pair + width, power, width, scratch);
			add(product, 2 * width, pair, width);
			memcpy(pair, product, 2 * width * sizeof(Word));
		}
		if (2 * width < count)
		{
			multiply(product, power, power, width, scratch);
			memcpy(power, product, 2 * width * sizeof(Word));
		}
	}
	pfree(power);
}

Bytes
big_integer_bytes(Bytes digits, bool negative)
{
	size_t width = (digits.length + WORD_DIGITS - 1) / WORD_DIGITS, pieces = 1, count, length;
	unsigned carry = negative;
	Word *words;
	uint8 *bytes;

	for (; width > FEW_WORDS; pieces *= 2)
		width = (width + 1) / 2;
	count = width * pieces;
	length = count * sizeof(Word) + 1; /* one more for the sign */
	words = palloc0((count + 1) * sizeof(Word) + length);
	bytes = (uint8 *) (words + count + 1);
	if (pieces == 1)
		read_few(digits, words);
	else
		read_many(digits, words, count, width);

	for (size_t i = 0; i < length; i++, carry >>= 8)
	{
		uint8 byte = (uint8) (words[i / sizeof(Word)] >> (i % sizeof(Word) * 8));

		bytes[length - 1 - i] = (uint8) (carry += negative ? (uint8) ~byte : byte);
	}
	while (length > 1 && bytes[0] == (bytes[1] & 0x80 ? 0xFF : 0))
		bytes++, length--;
	return (Bytes){(const char *) bytes, length};
}
