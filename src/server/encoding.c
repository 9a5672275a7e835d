/*
 * Calls the server's conversion functions directly, in their mode that stops at a bad character and
 * raises no error. They are looked up once, so converting needs no transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "fmgr.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/memutils.h"

#include "common/json_scan.h"
#include "server/encoding.h"
#include "server/sql.h"
#include "server/problem.h"

#define BYTE_MARK "<byte-"

typedef struct Recoder
{
	int from;
	int to;
	FmgrInfo conversion;
} Recoder;

struct RemoteEncoding
{
	Recoder *to_utf8;
	Recoder *to_here;
	Recoder *from_here;
};

static Recoder *to_utf8;
static Recoder *from_utf8;

/* NULL if no text would change. Needs a transaction. */
static Recoder *
find_recoder(int from, int to)
{
	Recoder *recoder;
	Oid function;

	if (from == to || from == PG_SQL_ASCII || to == PG_SQL_ASCII)
		return NULL;
	if (!OidIsValid(function = FindDefaultConversionProc(from, to)))
		PROBLEM_RAISE(ENCODING_UNCONVERTIBLE, pg_encoding_to_char(from), pg_encoding_to_char(to));
	recoder = MemoryContextAlloc(TopMemoryContext, sizeof(Recoder));
	recoder->from = from;
	recoder->to = to;
	fmgr_info_cxt(function, &recoder->conversion, TopMemoryContext);
	return recoder;
}

void
encoding_init(void)
{
	if (!to_utf8)
		to_utf8 = find_recoder(GetDatabaseEncoding(), PG_UTF8);
	if (!from_utf8)
		from_utf8 = find_recoder(PG_UTF8, GetDatabaseEncoding());
}

/* Converts as much as can be into a new string, and returns how many bytes of input that was. */
static size_t
convert(Recoder *recoder, Bytes text, char **result)
{
	*result = MemoryContextAllocHuge(CurrentMemoryContext, text.length * MAX_CONVERSION_GROWTH + 1);
	return (size_t) DatumGetInt32(FunctionCall6(
		&recoder->conversion, Int32GetDatum(recoder->from), Int32GetDatum(recoder->to),
		PointerGetDatum(text.data), PointerGetDatum(*result), Int32GetDatum((int32) text.length),
		BoolGetDatum(true)));
}

static bool
recode(Recoder *recoder, Bytes *text)
{
	char *result;

	if (!recoder || text->length == 0)
		return true;
	if (convert(recoder, *text, &result) != text->length)
		return false;
	*text = bytes_of(result);
	return true;
}

bool
encoding_to_utf8(Bytes *text)
{
	return recode(to_utf8, text);
}

const RemoteEncoding *
encoding_of_remote(const char *name)
{
	static RemoteEncoding known[PG_ENCODING_BE_LAST + 1];
	int here = GetDatabaseEncoding() == PG_SQL_ASCII ? PG_UTF8 : GetDatabaseEncoding();
	int there = name ? pg_valid_server_encoding(name) : PG_SQL_ASCII;
	bool has_transaction = IsTransactionState();

	if (there < 0)
		PROBLEM_RAISE(REMOTE_ENCODING_UNKNOWN, name);
	if (there == here || there == PG_SQL_ASCII)
		return NULL;
	if (known[there].to_here)
		return &known[there];
	if (!has_transaction)
		sql_begin();
	known[there] = (RemoteEncoding){find_recoder(there, PG_UTF8), find_recoder(there, here),
									find_recoder(here, there)};
	if (!has_transaction)
		sql_commit();
	return &known[there];
}

bool
encoding_value_to_utf8(const RemoteEncoding *encoding, Bytes *value)
{
	return recode(encoding ? encoding->to_utf8 : to_utf8, value);
}

/* Appends as much as can be converted, and leaves the rest in `text`. */
static void
append_converted(StringInfo out, Recoder *recoder, Bytes *text)
{
	char *piece;
	size_t good = convert(recoder, *text, &piece);

	appendStringInfoString(out, piece);
	pfree(piece);
	*text = (Bytes){text->data + good, text->length - good};
}

char *
encoding_from_remote(const RemoteEncoding *encoding, const char *text)
{
	Bytes rest = bytes_of(text);
	StringInfoData out;

	if (!encoding)
		return pstrdup(text);
	initStringInfo(&out);
	while (append_converted(&out, encoding->to_here, &rest), rest.length > 0)
		for (int left = pg_encoding_mblen(encoding->to_here->from, rest.data);
			 left > 0 && rest.length > 0; left--, rest.length--)
			appendStringInfo(&out, BYTE_MARK "%02x>", (unsigned char) *rest.data++);
	return out.data;
}

/* The next place where encoding_from_remote() has spelled out a byte, or NULL. */
static const char *
find_byte_mark(const char *text)
{
	for (; (text = strstr(text, BYTE_MARK)); text++)
	{
		const char *digits = text + strlen(BYTE_MARK);

		if (strspn(digits, "0123456789abcdef") == 2 && digits[0] >= '8' && digits[2] == '>')
			return text;
	}
	return NULL;
}

const char *
encoding_to_remote(const RemoteEncoding *encoding, const char *text)
{
	StringInfoData out;

	if (!encoding || !text)
		return text;
	initStringInfo(&out);
	for (;;)
	{
		const char *mark = find_byte_mark(text);
		Bytes plain = mark ? (Bytes){text, (size_t) (mark - text)} : bytes_of(text);

		append_converted(&out, encoding->from_here, &plain);
		if (plain.length > 0)
			PROBLEM_RAISE(REMOTE_ENCODING_LACKS, pg_encoding_to_char(encoding->from_here->to));
		if (!mark)
			return out.data;
		text = mark + strlen(BYTE_MARK);
		appendStringInfoChar(&out, (char) json_digits((Bytes){text, 2}, 16));
		text += strlen("81>");
	}
}

char *
encoding_from_utf8(Bytes text)
{
	int encoding = GetDatabaseEncoding();
	StringInfoData out;

	initStringInfo(&out);
	while (text.length > 0)
	{
		size_t good;

		if (from_utf8)
		{
			char *piece;

			good = convert(from_utf8, text, &piece);
			appendStringInfoString(&out, piece);
			pfree(piece);
		}
		else
		{
			good = (size_t) pg_encoding_verifymbstr(encoding, text.data, (int) text.length);
			appendBinaryStringInfo(&out, text.data, (int) good);
		}
		if (good < text.length)
			appendStringInfo(&out, "\\x%02x", (unsigned char) text.data[good++]);
		text.data += good;
		text.length -= good;
	}
	return out.data;
}

void
encoding_publish(char *target, size_t size, const char *text)
{
	Bytes utf8 = bytes_of(text);
	int length;

	encoding_to_utf8(&utf8);
	strlcpy(target, utf8.data, size);
	length = (int) strlen(target);
	for (int at = 0; (at += pg_encoding_verifymbstr(PG_UTF8, target + at, length - at)) < length;)
		target[at] = '?';
}
