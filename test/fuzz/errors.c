/* What else the readers of sealed messages and table descriptions need of the server. */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/json.h"

#include "support.h"
#include "server/encoding.h"

jmp_buf *support_on_error;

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
UNREACHED(int, errmsg, const char *format, ...)
UNREACHED(int, errdetail, const char *format, ...)
UNREACHED(int, errhint, const char *format, ...)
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
