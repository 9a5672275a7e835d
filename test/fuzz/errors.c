/* What else the readers of sealed messages, table descriptions and values need of the server. */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/varlena.h"

#include "support.h"
#include "server/encoding.h"
#include "server/fixed_settings.h"

jmp_buf *support_on_error;
int support_money_decimals;

bool
errstart(int level, const char *domain)
{
	if (!support_on_error)
		abort();
	longjmp(*support_on_error, 1);
}

bool
errstart_cold(int level, const char *domain)
{
	return errstart(level, domain);
}

/* errstart() does not return, so these are never reached. */
#define UNREACHED(type, name, ...)                                                                 \
	type name(__VA_ARGS__)                                                                         \
	{                                                                                              \
		abort();                                                                                   \
	}

UNREACHED(void, errfinish, const char *file, int line, const char *function)
UNREACHED(int, errcode, int code)
UNREACHED(int, errhint, const char *format, ...)
UNREACHED(int, errmsg_internal, const char *format, ...)
UNREACHED(int, errdetail_internal, const char *format, ...)
UNREACHED(int, err_generic_string, int field, const char *text)
UNREACHED(int, errhidestmt, bool hide)
UNREACHED(int, errhidecontext, bool hide)

void
escape_json(StringInfo out, const char *text)
{
	appendStringInfoChar(out, '"');
	for (; *text; text++)
		if (*text == '"' || *text == '\\' || (unsigned char) *text < ' ')
			appendStringInfo(out, "\\u%04x", *text);
		else
			appendStringInfoChar(out, *text);
	appendStringInfoChar(out, '"');
}

char *
encoding_from_utf8(Bytes text)
{
	return pnstrdup(text.data, text.length);
}

char *
quote_qualified_identifier(const char *schema, const char *name)
{
	return psprintf("%s.%s", schema, name);
}

/* A database in which only the byte FF has no UTF-8 form. */
bool
encoding_to_utf8(Bytes *text)
{
	return !memchr(text->data, 0xFF, text->length);
}

bool
encoding_value_to_utf8(const RemoteEncoding *encoding, Bytes *value)
{
	return encoding_to_utf8(value);
}

int
fixed_settings_money_decimals(void)
{
	return support_money_decimals;
}

int
GetDatabaseEncoding(void)
{
	return PG_UTF8;
}

int
pg_lltoa(int64 number, char *text)
{
	return sprintf(text, INT64_FORMAT, number);
}

uint64
hex_encode(const char *raw, size_t length, char *text)
{
	for (size_t i = 0; i < 2 * length; i++)
		text[i] = "0123456789abcdef"[(uint8) raw[i / 2] >> (i % 2 ? 0 : 4) & 15];
	return 2 * length;
}

/* Near enough for a fuzzer: it counts the places that differ. */
int
varstr_levenshtein(const char *a, int a_length, const char *b, int b_length, int insertion,
				   int deletion, int substitution, bool trusted)
{
	int distance = abs(a_length - b_length);

	for (int i = 0; i < Min(a_length, b_length); i++)
		distance += a[i] != b[i];
	return distance;
}
