/*
 * Reads a value's text from left to right. After a mistake it stays `failed`.
 */
#ifndef PGLSN_FORMAT_CURSOR_H
#define PGLSN_FORMAT_CURSOR_H

#include "common/bytes.h"

typedef struct Cursor
{
	const char *at;
	const char *end;
	bool failed;
} Cursor;

static inline Cursor
cursor_of(Bytes text)
{
	return (Cursor){text.data, text.data + text.length, false};
}

/* The next character, or 0. */
static inline char
cursor_peek(const Cursor *in)
{
	return in->at < in->end && !in->failed ? *in->at : '\0';
}

/* Moves past the word if it comes next. */
static inline bool
cursor_take(Cursor *in, const char *word)
{
	size_t length = strlen(word);

	if (in->failed || length > (size_t) (in->end - in->at) || memcmp(in->at, word, length) != 0)
		return false;
	in->at += length;
	return true;
}

static inline void
cursor_expect(Cursor *in, const char *word)
{
	in->failed = !cursor_take(in, word);
}

static inline bool
cursor_finished(const Cursor *in)
{
	return !in->failed && in->at == in->end;
}

/*
 * Appends the digits that come next to *number, and returns how many there were. A number that
 * passes PG_INT64_MAX + 1 comes out as some number that is larger than that.
 */
static inline size_t
cursor_add_digits(Cursor *in, uint64 *number)
{
	const char *start = in->at, *at = start, *end = in->failed ? start : in->end;
	uint64 sum = *number;

	for (; at < end && *at >= '0' && *at <= '9'; at++)
		sum = unlikely(sum > PG_INT64_MAX / 10) ? PG_UINT64_MAX : sum * 10 + (uint64) (*at - '0');
	in->at = at;
	*number = sum;
	return (size_t) (at - start);
}

/* There may be none. */
static inline Bytes
cursor_digits(Cursor *in)
{
	const char *start = in->at;
	uint64 unused = 0;

	return (Bytes){start, cursor_add_digits(in, &unused)};
}

/* Digits, perhaps after a sign, of a number that is within `limit` of zero, or one more below. */
static pg_attribute_always_inline int64
cursor_integer(Cursor *in, int64 limit)
{
	bool negative = cursor_take(in, "-");
	uint64 number = 0;

	if (!negative)
		cursor_take(in, "+");
	if (cursor_add_digits(in, &number) == 0 || number > (uint64) limit + negative)
	{
		in->failed = true;
		return 0;
	}
	return (int64) (negative ? -number : number);
}

/* As real and double precision print, NaN and Infinity too. */
extern double cursor_real(Cursor *in, bool is_float);

/* Text in double quotes, with a backslash before those and itself. */
extern Bytes cursor_quoted(Cursor *in);

#endif
