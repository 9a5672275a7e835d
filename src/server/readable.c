/*
 * Unlike server/encoding.c, this needs no setup, and checks even text that claims to be UTF-8:
 * shared memory has names from databases of any encoding.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"

#include "server/readable.h"

char *
readable_bytes(const char *bytes, int encoding)
{
	const char *end = bytes + strlen(bytes);
	StringInfoData text;

	initStringInfo(&text);
	while (bytes < end)
	{
		int valid = pg_encoding_verifymbstr(encoding, bytes, (int) (end - bytes));

		appendBinaryStringInfo(&text, bytes, valid);
		bytes += valid;
		if (bytes < end)
			appendStringInfo(&text, "\\x%02x", (unsigned char) *bytes++);
	}
	return text.data;
}

char *
readable_utf8(const char *utf8)
{
	int encoding = GetDatabaseEncoding();
	char *source = readable_bytes(utf8, PG_UTF8);
	const char *end = source + strlen(source);
	int size = (int) (end - source) * MAX_CONVERSION_GROWTH + 1;
	char *converted;
	char *next;
	Oid conversion;

	if (encoding == PG_UTF8 || encoding == PG_SQL_ASCII)
		return source;
	conversion = FindDefaultConversionProc(PG_UTF8, encoding);
	next = converted = palloc0(size);
	while (source < end)
	{
		if (OidIsValid(conversion))
		{
			source += pg_do_encoding_conversion_buf(
				conversion, PG_UTF8, encoding, (unsigned char *) source, (int) (end - source),
				(unsigned char *) next, size - (int) (next - converted), true);
			next += strlen(next);
		}
		if (source < end)
		{
			*next++ = (char) (IS_HIGHBIT_SET(*source) ? '?' : *source);
			source += pg_utf_mblen((unsigned char *) source);
		}
	}
	return converted;
}
