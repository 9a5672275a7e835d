/*
 * Jackson differs from PostgreSQL's escape_json() in two ways: its \u escapes have capitals, and
 * when it writes UTF-8 it spells a character beyond U+FFFF as a pair of escapes. Either would give
 * a key other bytes, and so perhaps another partition.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "format/effort.h"
#include "format/jackson.h"
#include "server/packing.h"

#define ESCAPE_LENGTH 6
#define LONGEST_CHARACTER 4

/* A string is taken in pieces, so that room for the worst case is never much. */
#define PIECE_BYTES 1024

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

/* A byte as a string has it. With no length, it takes append_rare(). */
typedef struct Spelling
{
	unsigned char text[2];
	uint16 length;
} Spelling;

#define LETTER_OF(c)                                                                               \
	((c) == '"' || (c) == '\\' ? (c)                                                               \
	 : (c) == '\b'			   ? 'b'                                                               \
	 : (c) == '\t'			   ? 't'                                                               \
	 : (c) == '\n'			   ? 'n'                                                               \
	 : (c) == '\f'			   ? 'f'                                                               \
	 : (c) == '\r'			   ? 'r'                                                               \
							   : 0)
#define SPELL(c)                                                                                   \
	{                                                                                              \
		{LETTER_OF(c) ? '\\' : (c), LETTER_OF(c)}, LETTER_OF(c) ? 2 : (c) >= ' ' && (c) < 0xF0     \
	}
#define SPELL_4(c) SPELL(c), SPELL(c + 1), SPELL(c + 2), SPELL(c + 3)
#define SPELL_16(c) SPELL_4(c), SPELL_4(c + 4), SPELL_4(c + 8), SPELL_4(c + 12)
#define SPELL_64(c) SPELL_16(c), SPELL_16(c + 16), SPELL_16(c + 32), SPELL_16(c + 48)

static const Spelling spellings[256] = {SPELL_64(0), SPELL_64(64), SPELL_64(128), SPELL_64(192)};

/* The compiler makes each operation on it one instruction, on x86-64 and on arm64. */
typedef unsigned char Block __attribute__((vector_size(16)));

/* Whether each byte of the block that begins here is spelled as itself. */
static inline bool
is_plain_block(const unsigned char *at)
{
	uint64 halves[2];
	Block block;

	memcpy(&block, at, sizeof(block));
	block = (Block) ((block < ' ') | (block == '"') | (block == '\\') | (block >= 0xF0));
	memcpy(halves, &block, sizeof(halves));
	return (halves[0] | halves[1]) == 0;
}

/*
 * Appends bytes up to `end` or the first rare one, and returns where it has stopped. Prose is
 * copied in blocks. But JSON has a quote every few bytes, at places that the processor cannot
 * foresee, so a block that has an escape goes through `spellings`, with no branch for the escapes.
 */
static inline const unsigned char *
append_common(StringInfo out, const unsigned char *at, const unsigned char *end)
{
	char *to = pack_reserve(out, 2 * (size_t) (end - at));

	while (at < end)
	{
		size_t count = Min((size_t) (end - at), sizeof(Block)), done = 0;

		if (count == sizeof(Block) && is_plain_block(at))
		{
			memcpy(to, at, sizeof(Block));
			to += sizeof(Block);
			at += sizeof(Block);
			continue;
		}
		for (; done < count && likely(spellings[at[done]].length); done++)
		{
			Spelling spelling = spellings[at[done]];

			memcpy(to, spelling.text, sizeof(spelling.text));
			to += spelling.length;
		}
		at += done;
		if (done < count)
			break;
	}
	out->len = (int) (to - out->data);
	return at;
}

/* For a control character, or the start of one beyond U+FFFF. Returns how many bytes it took. */
static size_t
append_rare(StringInfo out, const unsigned char *at, size_t left, bool with_pairs)
{
	if (at[0] < ' ')
		append_escape(out, at[0]);
	else if (with_pairs)
		return respell_next(out, at, left);
	else
		appendStringInfoChar(out, (char) at[0]);
	return 1;
}

static void
append_string(StringInfo out, Bytes text, bool with_pairs)
{
	const unsigned char *at = (const unsigned char *) text.data, *end = at + text.length;

	PACK_LITERAL(out, "\"");
	while (at < end)
	{
		const unsigned char *start = at, *stop = at + Min(end - at, PIECE_BYTES);

		if ((at = append_common(out, at, stop)) < stop)
			at += append_rare(out, at, (size_t) (end - at), with_pairs);
		effort_spend((size_t) (at - start));
	}
	PACK_LITERAL(out, "\"");
	out->data[out->len] = '\0';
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
