/*
 * The pieces that the converters' parsers share. A value's text has no terminator and may be
 * anything, so nothing here reads past the end or raises an error.
 */
#include "postgres.h"

#include "common/int.h"

#include "format/cursor.h"

Bytes
cursor_digits(Cursor *in)
{
	const char *start = in->at;

	while (cursor_peek(in) >= '0' && cursor_peek(in) <= '9')
		in->at++;
	return (Bytes){start, (size_t) (in->at - start)};
}

int64
cursor_integer(Cursor *in, int64 limit)
{
	bool negative = cursor_take(in, "-");
	int64 below_zero = 0;
	Bytes digits;

	if (!negative)
		cursor_take(in, "+");
	digits = cursor_digits(in);
	for (size_t i = 0; i < digits.length && !in->failed; i++)
		in->failed = pg_mul_s64_overflow(below_zero, 10, &below_zero) ||
					 pg_sub_s64_overflow(below_zero, digits.data[i] - '0', &below_zero);
	if ((in->failed |= digits.length == 0 || below_zero < -limit - negative))
		return 0;
	return negative ? below_zero : -below_zero;
}

double
cursor_real(Cursor *in, bool is_float)
{
	const char *start = in->at;
	char *text, *end;
	double real;

	while (cursor_peek(in) && (isalnum((unsigned char) *in->at) || strchr("+-.", *in->at)))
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
