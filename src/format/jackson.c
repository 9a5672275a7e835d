/*
 * Jackson differs from PostgreSQL's escape_json() in two ways: its \u escapes have capitals, and
 * when it writes UTF-8 it spells a character beyond U+FFFF as a pair of escapes. Either would give
 * a key other bytes, and so perhaps another partition.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "format/effort.h"
#include "format/jackson.h"

#define ESCAPE_LENGTH 6
#define LONGEST_CHARACTER 4

static void
append_escape(StringInfo out, pg_wchar code)
{
	static const char hex[] = "0123456789ABCDEF";

	appendBinaryStringInfo(out,
						   (char[]){'\\', 'u', hex[code >> 12 & 15], hex[code >> 8 & 15],
									hex[code >> 4 & 15], hex[code & 15]},
						   ESCAPE_LENGTH);
}

/* Returns how many bytes it took. */
static size_t
respell_next(StringInfo out, const unsigned char *at, size_t left)
{
	if (left >= ESCAPE_LENGTH && at[0] == '\\' && at[1] == 'u')
	{
		appendStringInfoString(out, "\\u");
		for (int i = 2; i < ESCAPE_LENGTH; i++)
			appendStringInfoChar(out, (char) pg_ascii_toupper(at[i]));
		return ESCAPE_LENGTH;
	}
	if (left >= 2 && at[0] == '\\' && at[1] == '\\')
	{
		appendStringInfoString(out, "\\\\");
		return 2;
	}
	if (left >= LONGEST_CHARACTER && at[0] >= 0xF0 && pg_utf8_islegal(at, LONGEST_CHARACTER))
	{
		pg_wchar beyond = utf8_to_unicode(at) - 0x10000;

		append_escape(out, 0xD800 + (beyond >> 10));
		append_escape(out, 0xDC00 + (beyond & 0x3FF));
		return LONGEST_CHARACTER;
	}
	appendStringInfoCharMacro(out, (char) at[0]);
	return 1;
}

void
jackson_respell(StringInfo out, Bytes json)
{
	for (size_t done = 0; done < json.length;)
		done += respell_next(out, (const unsigned char *) json.data + done, json.length - done);
}

/* Returns how many bytes it took. */
static size_t
escape_next(StringInfo out, const unsigned char *at, size_t left)
{
	static const char plain[] = "\"\\\b\t\n\f\r", escaped[] = "\"\\btnfr";
	const char *known = at[0] ? strchr(plain, at[0]) : NULL;

	effort_spend(1);
	if (known)
		appendBinaryStringInfo(out, (char[]){'\\', escaped[known - plain]}, 2);
	else if (at[0] < ' ')
		append_escape(out, at[0]);
	else
		return respell_next(out, at, left);
	return 1;
}

static inline void
append_string(StringInfo out, Bytes text, bool with_pairs)
{
	const unsigned char *at = (const unsigned char *) text.data, *end = at + text.length;

	appendStringInfoCharMacro(out, '"');
	while (at < end)
	{
		const unsigned char *run = at;

		while (at < end && *at >= ' ' && *at != '"' && *at != '\\' && (*at < 0xF0 || !with_pairs))
			at++;
		appendBinaryStringInfo(out, (const char *) run, (int) (at - run));
		if (at < end)
			at += escape_next(out, at, (size_t) (end - at));
	}
	appendStringInfoCharMacro(out, '"');
}

void
jackson_append_string(StringInfo out, Bytes text)
{
	append_string(out, text, true);
}

void
jackson_append_inner_string(StringInfo out, Bytes text)
{
	append_string(out, text, false);
}

void
jackson_append_member(StringInfo out, const char *name, const char *text)
{
	if (!text)
		return;
	if (out->data[out->len - 1] != '{')
		appendStringInfoChar(out, ',');
	jackson_append_string(out, bytes_of(name));
	appendStringInfoChar(out, ':');
	jackson_append_string(out, bytes_of(text));
}
