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

/* There may be none. */
extern Bytes cursor_digits(Cursor *in);

/* Digits, perhaps after a sign, of a number that is within `limit` of zero, or one more below. */
extern int64 cursor_integer(Cursor *in, int64 limit);

/* As real and double precision print, NaN and Infinity too. */
extern double cursor_real(Cursor *in, bool is_float);

/* Text in double quotes, with a backslash before those and itself. */
extern Bytes cursor_quoted(Cursor *in);

#endif
