/*
 * Works on the text of wal2json's message before the reader sees it, so that the reader need not
 * know which version of the plugin wrote it.
 */
#include "postgres.h"

#include "server/row.h"
#include "source/special_numbers.h"

#define NOTICE_FUNCTION "pg_decode_write_value"
#define NOTICE_OPENING "special value: "

#define JSON_NULL "null"
#define TYPE_MEMBER "\"typeoid\":"
#define NULL_OF_TYPE(oid) TYPE_MEMBER CppAsString2(oid) ",\"value\":" JSON_NULL

const char *
special_numbers_read_notice(const char *function, const char *text)
{
	static const char *const notices[] = {NOTICE_OPENING "NaN", NOTICE_OPENING "Infinity",
										  NOTICE_OPENING "-Infinity"};

	if (!function || !text || strcmp(function, NOTICE_FUNCTION) != 0)
		return NULL;
	for (size_t i = 0; i < lengthof(notices); i++)
		if (strcmp(text, notices[i]) == 0)
			return notices[i] + strlen(NOTICE_OPENING);
	return DOUBTFUL_NUMBER;
}

/*
 * Where each null of a number's column begins. No text in the row can pass for one, since a quote
 * inside a JSON string has a backslash before it.
 */
static List *
find_nulls(Bytes message)
{
	static const char *const patterns[] = {NULL_OF_TYPE(FLOAT4OID), NULL_OF_TYPE(FLOAT8OID),
										   NULL_OF_TYPE(NUMERICOID)};
	const char *end = message.data + message.length;
	List *nulls = NIL;

	for (const char *at = message.data;
		 (at = memmem(at, (size_t) (end - at), TYPE_MEMBER, strlen(TYPE_MEMBER))); at++)
		for (size_t i = 0; i < lengthof(patterns); i++)
		{
			size_t length = strlen(patterns[i]);

			if (length <= (size_t) (end - at) && memcmp(at, patterns[i], length) == 0)
				nulls = lappend(nulls, unconstify(char *, at + length - strlen(JSON_NULL)));
		}
	return nulls;
}

Bytes
special_numbers_restore(Bytes message, const List *values)
{
	const List *nulls = find_nulls(message);
	int count = list_length(nulls);
	char *copy = MemoryContextAllocHuge(CurrentMemoryContext,
										message.length + count * sizeof(DOUBTFUL_NUMBER));
	const char *from = message.data;
	char *to = copy;

	for (int i = 0; i < count; i++)
	{
		const char *null = list_nth(nulls, i);

		to = mempcpy(to, from, (size_t) (null - from));
		*to++ = '"';
		to = stpcpy(to, count == list_length(values) ? list_nth(values, i) : DOUBTFUL_NUMBER);
		*to++ = '"';
		from = null + strlen(JSON_NULL);
	}
	to = mempcpy(to, from, (size_t) (message.data + message.length - from));
	return (Bytes){copy, (size_t) (to - copy)};
}
