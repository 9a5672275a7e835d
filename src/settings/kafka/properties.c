/*
 * Two parsers with one result. That of the setting quotes as a libpq connection string does. That
 * of the file follows java.util.Properties, so that a file which works with Kafka's own tools means
 * the same here. Neither knows any property by its name.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"

#include "settings/kafka/properties.h"
#include "settings/syntax.h"

#define SETTING_HINT                                                                               \
	"Write name=value pairs separated by spaces, with quotes around a value that has spaces, "     \
	"such as linger.ms=10 client.id=\"my relay\"."
#define FILE_HINT "Save the file as UTF-8 text, with one name=value a line."

#define FILE_BLANKS " \t\f"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static Property *
property_new(bool in_file, int place)
{
	Property *property = palloc0(sizeof(Property));

	property->in_file = in_file;
	property->place = place;
	return property;
}

/* A password with a space or a line break in it leaves its tail where a name should be. */
static bool
looks_like_name(const char *name)
{
	static const char *const undotted[] = {"acks",	  "debug",		 "interceptors",
										   "retries", "partitioner", "log_level"};

	for (size_t i = 0; i < lengthof(undotted); i++)
	{
		if (strcmp(name, undotted[i]) == 0)
			return true;
	}
	return strchr(name, '.') && strlen(name) < 80 &&
		   name[strspn(name, "abcdefghijklmnopqrstuvwxyz._")] == '\0';
}

Problem *
properties_problem(const Property *property, const char *fault, const char *hint)
{
	const char *place = psprintf(property->in_file ? "on line %d" : "in entry %d", property->place);
	Problem *problem;

	if (property->name && looks_like_name(property->name))
		problem =
			setting_problem(psprintf("Property \"%s\" %s %s.", property->name, place, fault), hint);
	else
		problem = setting_problem(psprintf("The property %s %s.", place, fault), hint);
	return setting_problem_place(problem, property->in_file);
}

const char *
properties_label(const Property *property)
{
	if (looks_like_name(property->name))
		return property->name;
	return psprintf(property->in_file ? "line %d" : "entry %d", property->place);
}

bool
properties_is_curly_quote(const char *text)
{
	return strncmp(text, "\xE2\x80", 2) == 0 && text[2] &&
		   strchr("\x98\x99\x9A\x9C\x9D\x9E", text[2]);
}

void
properties_add(List **properties, const Property *origin, const char *name, const char *value)
{
	Property *property = palloc(sizeof(Property));

	*property = *origin;
	property->name = pstrdup(name);
	property->value = pstrdup(value);
	*properties = lappend(*properties, property);
}

const char *
properties_get(const List *properties, const char *name)
{
	for (int i = list_length(properties) - 1; i >= 0; i--)
	{
		const Property *property = list_nth(properties, i);

		if (strcmp(property->name, name) == 0)
			return property->value;
	}
	return NULL;
}

/* As in a libpq connection string, a backslash makes the next character an ordinary one. */
static const char *
read_setting_value(const char **at, char **value)
{
	const char *next = *at;
	char quote = '\0';
	StringInfoData text;

	if (*next == '\'' || *next == '"')
		quote = *next++;
	initStringInfo(&text);
	for (; *next && (quote ? *next != quote : !syntax_is_space(*next)); next++)
	{
		if (*next == '\\' && next[1])
			next++;
		appendStringInfoChar(&text, *next);
	}
	if (quote && *next++ != quote)
		return "has a quote that is never closed";
	if (*next && !syntax_is_space(*next))
		return "has text after its closing quote";
	*value = text.data;
	*at = next;
	return NULL;
}

Problem *
properties_parse_setting(const char *text, List **properties)
{
	int place = 0;

	for (const char *at = syntax_skip_space(text); *at; at = syntax_skip_space(at))
	{
		Property *property = property_new(false, ++place);
		size_t length = strcspn(at, "= \t\n\v\f\r");
		const char *equals = syntax_skip_space(at + length);
		const char *fault;

		if (length == 0 || *equals != '=')
			return properties_problem(property, "is not of the form name=value", SETTING_HINT);
		property->name = pnstrdup(at, length);

		/* In "a= b=1" the first value is empty; taking b=1 for it would drop b without a word. */
		at = syntax_skip_space(equals + 1);
		if (at > equals + 1 && at[strcspn(at, "='\" \t\n\v\f\r")] == '=')
			at = equals + 1;
		if ((fault = read_setting_value(&at, &property->value)))
			return properties_problem(property, fault, SETTING_HINT);
		*properties = lappend(*properties, property);
	}
	return NULL;
}

/* The server's conversions of whole strings need a transaction, which the postmaster never has. */
static void
append_utf8(StringInfo text, pg_wchar code)
{
	unsigned char bytes[MAX_MULTIBYTE_CHAR_LEN + 1] = {0};

	appendStringInfoString(text, (char *) unicode_to_utf8(code, bytes));
}

/* Appends a UTF-16 code unit. `high` holds the first half of a surrogate pair between calls. */
static bool
append_utf16(StringInfo text, pg_wchar unit, pg_wchar *high)
{
	if (unit == 0 || is_utf16_surrogate_second(unit) != (*high != 0))
		return false;
	if (is_utf16_surrogate_first(unit))
	{
		*high = unit;
		return true;
	}
	append_utf8(text, *high ? surrogate_pair_to_codepoint(*high, unit) : unit);
	*high = 0;
	return true;
}

/*
 * Tells UTF-8 from Latin-1, and is laxer than the server's check on purpose. That refuses the
 * surrogates that Java's modified UTF-8 has, and such a password would then be read as Latin-1.
 */
static bool
is_utf8(const uint8 *data, size_t length)
{
	for (size_t i = 0; i < length;)
	{
		uint8 lead = data[i++];
		int extra = (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);

		if ((lead >= 0x80 && lead < 0xC2) || lead > 0xF4)
			return false;
		for (; extra > 0; extra--)
		{
			if (i == length || (data[i++] & 0xC0) != 0x80)
				return false;
		}
	}
	return true;
}

/* The file as a UTF-8 string, or NULL if it is not text. */
static char *
decode_file(const uint8 *data, size_t length)
{
	bool big_endian = length >= 2 && (data[0] == 0 || (data[0] == 0xFE && data[1] == 0xFF));
	bool little_endian = length >= 2 && (data[1] == 0 || (data[0] == 0xFF && data[1] == 0xFE));
	pg_wchar high = 0;
	StringInfoData text;

	initStringInfo(&text);
	if (big_endian || little_endian)
	{
		for (size_t i = 0; i + 1 < length; i += 2)
		{
			if (!append_utf16(&text, data[i + !big_endian] << 8 | data[i + big_endian], &high))
				return NULL;
		}
		return length % 2 == 0 && high == 0 ? text.data : NULL;
	}
	if (memchr(data, 0, length))
		return NULL;
	if (is_utf8(data, length))
		return pnstrdup((const char *) data, length);
	for (size_t i = 0; i < length; i++)
		append_utf8(&text, data[i]);
	return text.data;
}

static bool
ends_in_backslash(const char *text, size_t length)
{
	size_t count = 0;

	while (count < length && text[length - count - 1] == '\\')
		count++;
	return count % 2 == 1;
}

/*
 * For a line that ends in a backslash and a space. Java reads that as a value which ends in a
 * space, and a password may. But the author meant the value to go on if it has already been
 * continued, if the next line is indented, or if it is a JAAS line or a PEM text.
 */
static bool
is_meant_to_continue(const StringInfoData *line, bool is_first, size_t indent, const char *next)
{
	return !is_first || strspn(next, FILE_BLANKS) > indent || strstr(line->data, "LoginModule ") ||
		   strstr(line->data, "-----BEGIN ");
}

/*
 * Joins the next line with its continuations. Comments and blank lines come out empty.
 * `spaced_line` gets the number of a line that has a blank after its backslash.
 */
static const char *
read_logical_line(const char *at, StringInfo line, int *line_number, int *spaced_line)
{
	bool continues;

	resetStringInfo(line);
	do
	{
		bool is_first = line->len == 0;
		size_t indent, length;
		int end;

		/* Files that were joined with cat have a byte order mark in the middle. */
		if (strncmp(at, BYTE_ORDER_MARK, 3) == 0)
			at += 3;
		at += indent = strspn(at, FILE_BLANKS);
		length = strcspn(at, "\r\n");
		if (!is_first || (*at != '#' && *at != '!'))
			appendBinaryStringInfo(line, at, (int) length);
		at += length;
		at += (*at == '\r');
		at += (*at == '\n');

		for (end = line->len; length > 0 && end > 0 && strchr(FILE_BLANKS, line->data[end - 1]);)
			end--;
		continues = length > 0 && ends_in_backslash(line->data, end) &&
					(end == line->len || is_meant_to_continue(line, is_first, indent, at));
		if (continues && end < line->len)
			*spaced_line = *line_number;
		if (continues)
			line->data[line->len = end - 1] = '\0';
		(*line_number)++;
	} while (continues && *at);
	return at;
}

/* Reads up to one of `ends`, less trailing blanks that are not escaped. NULL for a bad \u. */
static char *
read_escaped(const char **at, const char *ends)
{
	static const char letters[] = "tnrf";
	const char *next = *at;
	pg_wchar high = 0;
	int kept = 0;
	StringInfoData text;

	initStringInfo(&text);
	for (; *next && !strchr(ends, *next); next++)
	{
		bool escaped = *next == '\\' && next[1];
		const char *letter = escaped ? strchr(letters, *++next) : NULL;

		if (escaped && *next == 'u')
		{
			char digits[5];

			snprintf(digits, sizeof(digits), "%.4s", next + 1);
			if (strspn(digits, "0123456789abcdefABCDEF") != 4 ||
				!append_utf16(&text, (pg_wchar) strtoul(digits, NULL, 16), &high))
				return NULL;
			next += 4;
		}
		else if (high != 0)
			return NULL;
		else
			appendStringInfoChar(&text, (char) (letter ? "\t\n\r\f"[letter - letters] : *next));
		if (escaped || !strchr(FILE_BLANKS, *next))
			kept = text.len;
	}
	text.data[kept] = '\0';
	*at = next;
	return high == 0 ? text.data : NULL;
}

static bool
read_file_property(const char *at, Property *property)
{
	if (!(property->name = read_escaped(&at, "=:" FILE_BLANKS)))
		return false;
	at += strspn(at, FILE_BLANKS);
	at += property->has_separator = *at == '=' || *at == ':';
	at += strspn(at, FILE_BLANKS);
	property->value = read_escaped(&at, "");
	return property->value != NULL;
}

Problem *
properties_parse_file(const char *data, size_t length, List **properties)
{
	const char *at = decode_file((const uint8 *) data, length);
	int line_number = 1;
	Problem *problem = NULL;
	StringInfoData line;

	if (!at)
		return setting_problem_place(setting_problem("The file is not text.", FILE_HINT), true);
	initStringInfo(&line);
	while (*at)
	{
		Property *property = property_new(true, line_number);
		int spaced_line = 0;

		at = read_logical_line(at, &line, &line_number, &spaced_line);
		if (line.len == 0)
			pfree(property);
		else if (read_file_property(line.data, property))
			*properties = lappend(*properties, property);
		else
			problem = setting_problem_join(
				problem, properties_problem(property, "has a malformed \\u escape",
											"Write a backslash that stands for itself as \\\\."));
		if (spaced_line && line.len > 0)
			problem = setting_problem_join(
				problem,
				properties_problem(
					property,
					psprintf("has a space after the backslash that ends line %d", spaced_line),
					"Remove the space, or the value ends there."));
	}
	return problem;
}
