/*
 * Parsers for the settings that are names, lists of names or URLs. A fault is told by its place in
 * the text, and the text is never quoted, since a secret may have been pasted into the wrong
 * setting.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "settings/syntax.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

#define TABLES_HINT                                                                                \
	"Write names as in SQL, separated by commas, such as 'queue.events, \"Billing\".outbox, "      \
	"audit.*'."
#define DATABASES_HINT "Separate names with commas, and put one that has a comma in double quotes."
#define BROKERS_HINT "Write host:port pairs separated by commas, such as 'kafka1:9092, [::1]:9092'."

/* The readers below advance `at` and return NULL, or return what is wrong where they leave it. */

static const char *
read_quoted(const char **at, char **name)
{
	const char *next = *at + 1;
	StringInfoData text;

	initStringInfo(&text);
	for (; *next != '"' || next[1] == '"'; next++)
	{
		if (*next == '\0')
			return "A double quote is never closed";
		if (*next == '"')
			next++;
		appendStringInfoChar(&text, *next);
	}
	if (text.len == 0)
		return "A quoted name is empty";
	*name = text.data;
	*at = next + 1;
	return NULL;
}

/* More than SQL takes: a hyphen or a leading digit is unambiguous here. */
static bool
is_name_char(char c)
{
	return IS_HIGHBIT_SET(c) || (c != '\0' && strchr(LOWER_CASE UPPER_CASE DIGITS "_$-", c));
}

static const char *
read_table_part(const char **at, char **name)
{
	const char *start = *at;

	*name = NULL;
	if (*start == '"')
		return read_quoted(at, name);
	while (is_name_char(**at))
		(*at)++;
	if (**at == '*')
	{
		if (*at != start || is_name_char(start[1]))
			return "A * can only stand for a whole name";
		(*at)++;
		return NULL;
	}
	if (*at == start)
		return "A name is missing";
	*name = pnstrdup(start, *at - start);
	for (char *c = *name; *c; c++)
		*c = (char) pg_ascii_tolower((unsigned char) *c);
	return NULL;
}

static const char *
read_table(const char **at, TablePattern *pattern)
{
	const char *fault = read_table_part(at, &pattern->table);

	if (fault)
		return fault;
	*at = syntax_skip_space(*at);
	if (**at != '.')
	{
		pattern->schema = pstrdup("public");
		return NULL;
	}
	pattern->schema = pattern->table;
	*at = syntax_skip_space(*at + 1);
	fault = read_table_part(at, &pattern->table);
	if (!fault && *syntax_skip_space(*at) == '.')
		return "A name has more parts than a schema and a table";
	return fault;
}

static const char *
read_comma(const char **at)
{
	*at = syntax_skip_space(*at);
	if (**at == ',')
		*at = syntax_skip_space(*at + 1);
	else if (**at != '\0')
		return "A comma is missing";
	return NULL;
}

static Problem *
problem_at(const char *fault, ptrdiff_t offset, const char *hint)
{
	return setting_problem(psprintf("%s at character %d.", fault, (int) offset + 1), hint);
}

Problem *
syntax_tables(const char *text, List **patterns)
{
	*patterns = NIL;
	for (const char *at = syntax_skip_space(text); *at;)
	{
		TablePattern *pattern = palloc0(sizeof(TablePattern));
		const char *fault = read_table(&at, pattern);

		if (!fault)
			fault = read_comma(&at);
		if (fault)
			return problem_at(fault, at - text, TABLES_HINT);
		*patterns = lappend(*patterns, pattern);
	}
	return NULL;
}

static const char *
read_database(const char **at, char **name)
{
	size_t length = strcspn(*at, ",\"");

	if (**at == '"')
		return read_quoted(at, name);
	while (length > 0 && syntax_is_space((*at)[length - 1]))
		length--;
	if (length == 0)
		return "A name is missing";
	*name = pnstrdup(*at, length);
	*at += length;
	return NULL;
}

Problem *
syntax_databases(const char *text, List **names)
{
	*names = NIL;
	for (const char *at = syntax_skip_space(text); *at;)
	{
		const char *start = at;
		char *name = NULL;
		const char *fault = read_database(&at, &name);

		if (!fault)
			fault = read_comma(&at);
		if (fault)
			return problem_at(fault, at - text, DATABASES_HINT);
		if (strlen(name) >= NAMEDATALEN)
			return problem_at("A name is too long for a database", start - text, DATABASES_HINT);
		if (names_find(*names, name) < 0)
			*names = lappend(*names, name);
	}
	return NULL;
}

Problem *
syntax_lsn(const char *text, XLogRecPtr *lsn)
{
	const char *high = syntax_skip_space(text);
	size_t high_length = strspn(high, HEX_DIGITS);

	*lsn = InvalidXLogRecPtr;
	if (*high == '\0')
		return NULL;
	if (high_length >= 1 && high_length <= 8 && high[high_length] == '/')
	{
		const char *low = high + high_length + 1;
		size_t low_length = strspn(low, HEX_DIGITS);

		if (low_length >= 1 && low_length <= 8 && *syntax_skip_space(low + low_length) == '\0')
		{
			*lsn = (uint64) strtoul(high, NULL, 16) << 32 | strtoul(low, NULL, 16);
			return NULL;
		}
	}
	return setting_problem(
		"The value is not a WAL position.",
		"Write it as pg_current_wal_lsn() does, such as '16/B374D848', or '0/0' to "
		"skip nothing.");
}

/* A listener's address is often pasted with its protocol, which librdkafka accepts. */
static const char *
skip_protocol(const char *at)
{
	static const char *const protocols[] = {"plaintext://", "ssl://", "sasl_plaintext://",
											"sasl_ssl://"};

	for (size_t i = 0; i < lengthof(protocols); i++)
	{
		if (pg_strncasecmp(at, protocols[i], strlen(protocols[i])) == 0)
			return at + strlen(protocols[i]);
	}
	return at;
}

static const char *
read_broker(const char **at)
{
	const char *host = skip_protocol(*at);
	bool bracketed = *host == '[';
	size_t length = bracketed ? strspn(host + 1, LOWER_CASE UPPER_CASE DIGITS ":.%")
							  : strspn(host, LOWER_CASE UPPER_CASE DIGITS "._-");
	long port;

	*at = host;
	if (length == 0 || length > 253 || (bracketed && host[length + 1] != ']'))
		return "A host name or address is expected";
	*at += length + (bracketed ? 2 : 0);
	if (**at != ':')
		return "A colon and a port are expected";
	length = strspn(++*at, DIGITS);
	port = length >= 1 && length <= 5 ? strtol(*at, NULL, 10) : 0;
	if (port < 1 || port > 65535)
		return "A port from 1 to 65535 is expected";
	*at += length;
	return NULL;
}

Problem *
syntax_brokers(const char *text)
{
	/* The list goes to librdkafka as it is, and that skips no other white space. */
	size_t plain = strcspn(text, "\t\n\v\f\r");

	if (text[plain] != '\0')
		return problem_at("There is a tab or a line break", (ptrdiff_t) plain, BROKERS_HINT);
	for (const char *at = syntax_skip_space(text); *at;)
	{
		const char *fault = read_broker(&at);

		if (!fault)
			fault = read_comma(&at);
		if (fault)
			return problem_at(fault, at - text, BROKERS_HINT);
	}
	return NULL;
}

Problem *
syntax_slot(const char *text)
{
	size_t length = strspn(text, LOWER_CASE DIGITS "_");

	if (length < NAMEDATALEN && text[length] == '\0')
		return NULL;
	return setting_problem(
		"The value is not a legal name for a replication slot.",
		psprintf("Use at most %d lower-case letters, digits and underscores.", NAMEDATALEN - 1));
}

#define SEPARATORS ", \t\r\n"
#define MOST_URLS 16
#define URL_HINT                                                                                   \
	"Write a URL such as https://registry.example.com:8081, or several with commas between."

Problem *
syntax_registry(const char *text)
{
	int count = 0;

	if (strchr(text, '@'))
		return setting_problem("The URL has a login.",
							   "Move that to basic.auth.user.info=user:password in the file that "
							   "pglsn_kafka.kafka_options_file names.");
	for (const char *at = text; *(at += strspn(at, SEPARATORS)); at += strcspn(at, SEPARATORS))
	{
		int scheme = pg_strncasecmp(at, "http://", strlen("http://")) == 0	   ? strlen("http://")
					 : pg_strncasecmp(at, "https://", strlen("https://")) == 0 ? strlen("https://")
																			   : 0;

		if (scheme == 0)
			return setting_problem("A URL does not begin with http:// or https://.", URL_HINT);
		if (strchr(SEPARATORS "/:", at[scheme]) || strpbrk(at, "?#\"'\\"))
			return setting_problem("A URL has no host, or has a query, a quote or a backslash.",
								   URL_HINT);
		if (++count > MOST_URLS)
			return setting_problem("There are more than " CppAsString2(MOST_URLS) " URLs.",
								   URL_HINT);
	}
	return NULL;
}
