/*
 * The pieces that the converters' parsers share. A value's text has no terminator and may be
 * anything, so nothing here reads past the end or raises an error.
 */
#include "postgres.h"

#include <float.h>

#include "format/cursor.h"

/* Up to these, a double and a float hold each integer, and each power of ten, exactly. */
#define DOUBLE_EXACT_INTEGER (UINT64CONST(1) << DBL_MANT_DIG)
#define FLOAT_EXACT_INTEGER (UINT64CONST(1) << FLT_MANT_DIG)
#define DOUBLE_EXACT_POWER 22
#define FLOAT_EXACT_POWER 10

static inline bool
is_of_real(char c)
{
	return c == '+' || c == '-' || c == '.' || isalnum((unsigned char) c);
}

/*
 * Reads a number such as -12.375, if both 12375 and 1000 are exact in its type. Their quotient is
 * then rounded once, to the nearest, and so is what strtod() or strtof() gives.
 */
static bool
read_short_real(Cursor *in, bool is_float, double *real)
{
	static const double powers[DOUBLE_EXACT_POWER + 1] = {
		1e0,  1e1,	1e2,  1e3,	1e4,  1e5,	1e6,  1e7,	1e8,  1e9,	1e10, 1e11,
		1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
	Cursor ahead = *in;
	bool negative = cursor_take(&ahead, "-");
	uint64 digits = 0;
	size_t whole = cursor_add_digits(&ahead, &digits);
	size_t decimals = cursor_take(&ahead, ".") ? cursor_add_digits(&ahead, &digits) : 0;

	if (FLT_EVAL_METHOD != 0 || whole == 0 || is_of_real(cursor_peek(&ahead)) ||
		digits > (is_float ? FLOAT_EXACT_INTEGER : DOUBLE_EXACT_INTEGER) ||
		decimals > (is_float ? FLOAT_EXACT_POWER : DOUBLE_EXACT_POWER))
		return false;
	*real =
		is_float ? (float) digits / (float) powers[decimals] : (double) digits / powers[decimals];
	*real = negative ? -*real : *real;
	*in = ahead;
	return true;
}

double
cursor_real(Cursor *in, bool is_float)
{
	const char *start = in->at;
	char *text, *end;
	double real;

	if (read_short_real(in, is_float, &real))
		return real;
	while (is_of_real(cursor_peek(in)))
		in->at++;
	text = pnstrdup(start, (size_t) (in->at - start));
	real = is_float ? strtof(text, &end) : strtod(text, &end);
	in->failed |= end == text || *end;
	pfree(text);
	return real;
}

Bytes
cursor_quoted(Cursor *in)
{
	const char *start = (cursor_expect(in, "\""), in->at);
	size_t length = 0;
	char *text;

	for (; cursor_peek(in) && *in->at != '"'; length++)
		in->at += *in->at == '\\' && in->end - in->at > 1 ? 2 : 1;
	text = palloc(length);
	for (size_t i = 0; i < length; i++)
	{
		start += *start == '\\' && in->end - start > 1;
		text[i] = *start++;
	}
	cursor_expect(in, "\"");
	return (Bytes){text, length};
}
