#include "postgres.h"

#include "catalog/namespace.h"
#include "fmgr.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/memutils.h"

#include "server/encoding.h"

static bool converts;
static FmgrInfo to_utf8;
static FmgrInfo from_utf8;

void
encoding_init(void)
{
	int encoding = GetDatabaseEncoding();
	Oid to, from;

	if (converts || encoding == PG_UTF8 || encoding == PG_SQL_ASCII)
		return;
	to = FindDefaultConversionProc(encoding, PG_UTF8);
	from = FindDefaultConversionProc(PG_UTF8, encoding);
	if (!OidIsValid(to) || !OidIsValid(from))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("encoding %s cannot be converted to UTF-8", GetDatabaseEncodingName()),
				errhint("Use a database with another encoding."));
	fmgr_info_cxt(to, &to_utf8, TopMemoryContext);
	fmgr_info_cxt(from, &from_utf8, TopMemoryContext);
	converts = true;
}

/* Converts as much as can be into a new string, and returns how many bytes of input that was. */
static size_t
convert(FmgrInfo *conversion, int from, int to, Bytes text, char **result)
{
	*result = MemoryContextAllocHuge(CurrentMemoryContext, text.length * MAX_CONVERSION_GROWTH + 1);
	return (size_t) DatumGetInt32(FunctionCall6(
		conversion, Int32GetDatum(from), Int32GetDatum(to), PointerGetDatum(text.data),
		PointerGetDatum(*result), Int32GetDatum((int32) text.length), BoolGetDatum(true)));
}

bool
encoding_to_utf8(Bytes *text)
{
	char *result;

	if (!converts || text->length == 0)
		return true;
	if (convert(&to_utf8, GetDatabaseEncoding(), PG_UTF8, *text, &result) != text->length)
		return false;
	*text = bytes_of(result);
	return true;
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

		if (converts)
		{
			char *piece;

			good = convert(&from_utf8, PG_UTF8, encoding, text, &piece);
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
