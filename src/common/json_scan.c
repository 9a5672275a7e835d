/*
 * Every byte of wal2json's output passes through here, so strings are scanned eight bytes at a
 * time. A decoded string is never longer than its JSON, which is why it can overwrite that.
 */
#include "common/json_scan.h"

/* Where each kind of UTF-16 surrogate begins. */
#define FIRST_HALF 0xD800
#define SECOND_HALF 0xDC00

static Bytes
fail(JsonScan *scan)
{
	scan->failed = true;
	scan->at = scan->end;
	return NULL_BYTES;
}

static inline bool
is_space(char c)
{
	return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}

JsonScan
json_scan(char *text, size_t length)
{
	return (JsonScan){.at = text, .end = text + length};
}

char
json_peek(JsonScan *scan)
{
	while (scan->at < scan->end && is_space(*scan->at))
		scan->at++;
	return scan->at < scan->end ? *scan->at : '\0';
}

static inline bool
take(JsonScan *scan, char token)
{
	if ((scan->at == scan->end || *scan->at != token) && json_peek(scan) != token)
		return false;
	scan->at++;
	return true;
}

void
json_open(JsonScan *scan, char bracket)
{
	if (!take(scan, bracket))
		fail(scan);
	scan->opened = true;
}

/* Reads the four digits after \u, or returns -1. */
static int
read_code_unit(char **at, const char *end)
{
	int unit = 0;

	for (int i = 0; i < 4; i++, (*at)++)
	{
		if (*at == end || bytes_digit_value(**at) == 16)
			return -1;
		unit = unit * 16 + bytes_digit_value(**at);
	}
	return unit;
}

static inline bool
is_surrogate(int code, int half)
{
	return (code & ~0x3FF) == half;
}

static char *
put_utf8(char *to, int code)
{
	int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

	*to++ = (char) ("\x00\xC0\xE0\xF0"[more] | code >> 6 * more);
	while (more-- > 0)
		*to++ = (char) (0x80 | (code >> 6 * more & 0x3F));
	return to;
}

/* Decodes the escape after a backslash. Its output is never longer than its input. */
static bool
unescape(char **from, const char *end, char **to)
{
	static const char letters[] = "bfnrt/";
	const char *letter = memchr(letters, **from, sizeof(letters) - 1);
	int code;

	if (*(*from)++ != 'u')
	{
		if (letter)
			*(*to)++ = "\b\f\n\r\t/"[letter - letters];
		return letter != NULL;
	}
	if ((code = read_code_unit(from, end)) < 0 || is_surrogate(code, SECOND_HALF))
		return false;
	if (is_surrogate(code, FIRST_HALF))
	{
		int second;

		if (end - *from < 2 || memcmp(*from, "\\u", 2) != 0)
			return false;
		*from += 2;
		if ((second = read_code_unit(from, end)) < 0 || !is_surrogate(second, SECOND_HALF))
			return false;
		code = 0x10000 + ((code - FIRST_HALF) << 10) + (second - SECOND_HALF);
	}
	*to = put_utf8(*to, code);
	return true;
}

/* Whether any of eight bytes is a quote or a backslash. */
static inline bool
has_special(uint64_t word)
{
	const uint64_t ones = UINT64_C(0x0101010101010101);
	uint64_t quotes = word ^ (ones * '"');
	uint64_t slashes = word ^ (ones * '\\');

	return (((quotes - ones) & ~quotes) | ((slashes - ones) & ~slashes)) & (ones * 0x80);
}

/* Starts after the opening quote. */
static Bytes
read_string(JsonScan *scan)
{
	char *start = scan->at;
	char *from = start;
	char *to = start;
	char *end = scan->end;

	for (;;)
	{
		uint64_t word;

		while (end - from >= 8 && (memcpy(&word, from, 8), !has_special(word)))
		{
			memcpy(to, &word, 8);
			from += 8;
			to += 8;
		}
		while (from < end && *from != '"' && *from != '\\')
			*to++ = *from++;
		if (from == end)
			return fail(scan);
		if (*from++ == '"')
			break;
		if (from == end)
			return fail(scan);
		if (*from == '"' || *from == '\\')
			*to++ = *from++;
		else
		{
			char *escape = from;
			char *output = to;

			if (!unescape(&escape, end, &output))
				return fail(scan);
			from = escape;
			to = output;
		}
	}
	scan->at = from;
	return (Bytes){start, (size_t) (to - start)};
}

static Bytes
read_container(JsonScan *scan)
{
	char *start = scan->at;
	size_t depth = 0;
	bool quoted = false;

	while (scan->at < scan->end)
	{
		char c = *scan->at++;

		if (c == '"')
			quoted = !quoted;
		else if (quoted)
			scan->at += c == '\\' && scan->at < scan->end;
		else if (c == '{' || c == '[')
			depth++;
		else if ((c == '}' || c == ']') && --depth == 0)
			return (Bytes){start, (size_t) (scan->at - start)};
	}
	return fail(scan);
}

Bytes
json_value(JsonScan *scan)
{
	char first = json_peek(scan);
	Bytes word = {scan->at, 0};

	scan->opened = false;
	if (first == '"')
	{
		scan->at++;
		return read_string(scan);
	}
	if (first == '{' || first == '[')
		return read_container(scan);
	while (scan->at < scan->end && *scan->at != ',' && *scan->at != '}' && *scan->at != ']' &&
		   !is_space(*scan->at))
		scan->at++;
	word.length = (size_t) (scan->at - word.data);
	if (word.length == 0)
		return fail(scan);
	return JSON_IS(word, "null") ? NULL_BYTES : word;
}

static inline bool
advance(JsonScan *scan, char closer)
{
	bool first = scan->opened;

	scan->opened = false;
	if (take(scan, closer))
		return false;
	if (!first && !take(scan, ','))
		fail(scan);
	return !scan->failed;
}

bool
json_next_element(JsonScan *scan)
{
	return advance(scan, ']');
}

bool
json_next_member(JsonScan *scan, Bytes *name)
{
	if (!advance(scan, '}'))
		return false;
	*name = take(scan, '"') ? read_string(scan) : fail(scan);
	if (!take(scan, ':'))
		fail(scan);
	return !scan->failed;
}

bool
json_finished(JsonScan *scan)
{
	json_peek(scan);
	return !scan->failed && scan->at == scan->end;
}

uint64_t
json_digits(Bytes text, int base)
{
	uint64_t value = 0;

	for (size_t i = 0; i < text.length && bytes_digit_value(text.data[i]) < base; i++)
		value = value * (uint64_t) base + (uint64_t) bytes_digit_value(text.data[i]);
	return value;
}
