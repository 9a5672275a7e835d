/*
 * Every byte of wal2json's output passes through here, so strings are scanned eight bytes at a
 * time. A decoded string is never longer than its JSON, which is why it can overwrite that.
 */
#include <endian.h>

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

/* As json_peek(), with no call where the text has no spaces, as wal2json's has none. */
static inline char
peek(JsonScan *scan)
{
	return scan->at<scan->end && * scan->at> ' ' ? *scan->at : json_peek(scan);
}

static inline bool
take(JsonScan *scan, char token)
{
	if (peek(scan) != token)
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

/* How many of these eight bytes come before the first quote or backslash. */
static inline size_t
count_ordinary(uint64_t word)
{
	const uint64_t ones = UINT64_C(0x0101010101010101);
	uint64_t quotes = le64toh(word) ^ (ones * '"');
	uint64_t slashes = le64toh(word) ^ (ones * '\\');

	/* The top bit is set in each byte that is zero, and by a borrow in some after the first. */
	uint64_t found = (((quotes - ones) & ~quotes) | ((slashes - ones) & ~slashes)) & (ones * 0x80);

	return found ? (size_t) __builtin_ctzll(found) / 8 : 8;
}

/* The first quote or backslash, or the end. */
static inline char *
find_special(char *at, const char *end)
{
	for (uint64_t word; end - at >= 8; at += 8)
	{
		size_t count = count_ordinary((memcpy(&word, at, 8), word));

		if (count < 8)
			return at + count;
	}
	while (at < end && *at != '"' && *at != '\\')
		at++;
	return at;
}

/*
 * Moves the bytes before the next quote or backslash back to *to. Eight can be written for fewer
 * once escapes have left that much room, since the surplus then lands on bytes already read.
 */
static inline char *
move_ordinary(char *from, const char *end, char **to)
{
	for (uint64_t word; end - from >= 8;)
	{
		size_t count = count_ordinary((memcpy(&word, from, 8), word));

		if (count < 8 && from - *to < 8)
			break;
		memcpy(*to, &word, 8);
		if (count < 8)
		{
			*to += count;
			return from + count;
		}
		*to += 8;
		from += 8;
	}
	while (from < end && *from != '"' && *from != '\\')
		*(*to)++ = *from++;
	return from;
}

/* Goes on with the string that began at `start`, from the first special character, or the end. */
static Bytes
read_escaped_string(JsonScan *scan, char *start, char *from)
{
	char *to = from;
	const char *end = scan->end;

	for (;; from = move_ordinary(from, end, &to))
	{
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

/* Starts after the opening quote. */
static inline Bytes
read_string(JsonScan *scan)
{
	char *start = scan->at;
	char *special = find_special(start, scan->end);

	if (special == scan->end || *special != '"')
		return read_escaped_string(scan, start, special);
	scan->at = special + 1;
	return (Bytes){start, (size_t) (special - start)};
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
	char first = peek(scan);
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
