#include "postgres.h"

#include "catalog/namespace.h"
#include "fmgr.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/memutils.h"

#include "server/encoding.h"

struct Recoder
{
	int from;
	int to;
	FmgrInfo conversion;
};

static Recoder *to_utf8;
static Recoder *from_utf8;

Recoder *
encoding_find_recoder(int from, int to)
{
	Recoder *recoder;
	Oid function;

	if (from == to || from == PG_SQL_ASCII || to == PG_SQL_ASCII)
		return NULL;
	if (!OidIsValid(function = FindDefaultConversionProc(from, to)))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("encoding %s cannot be converted to %s", pg_encoding_to_char(from),
					   pg_encoding_to_char(to)),
				errhint("Use a database with another encoding."));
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
		to_utf8 = encoding_find_recoder(GetDatabaseEncoding(), PG_UTF8);
	if (!from_utf8)
		from_utf8 = encoding_find_recoder(PG_UTF8, GetDatabaseEncoding());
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

bool
encoding_recode(Recoder *recoder, Bytes *text)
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
	return encoding_recode(to_utf8, text);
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
