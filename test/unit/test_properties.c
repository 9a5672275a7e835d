#include "postgres.h"

#include "settings/kafka/properties.h"
#include "unit.h"

#define VALUE_IN(file) value_in(file, sizeof(file) - 1)

/* Of the property "a", or "refused". */
static const char *
value_in(const char *data, size_t length)
{
	List *properties = NIL;
	const char *value;

	if (properties_parse_file(data, length, &properties))
		return "refused";
	return (value = properties_get(properties, "a")) ? value : "missing";
}

TEST(properties_in_each_encoding)
{
	const char *text = "\xC3\xA9\xE2\x82\xAC\xF0\x9F\x98\x80";

	EXPECT(strcmp(VALUE_IN("a=\xC3\xA9\xE2\x82\xAC\xF0\x9F\x98\x80"), text) == 0);
	EXPECT(strcmp(VALUE_IN("a=\\u00e9\\u20AC\\ud83d\\ude00"), text) == 0);
	EXPECT(strcmp(VALUE_IN("a\0=\0\xE9\0\xAC\x20\x3D\xD8\x00\xDE"), text) == 0);
	EXPECT(strcmp(VALUE_IN("\xFE\xFF\0a\0=\0\xE9\x20\xAC\xD8\x3D\xDE\x00"), text) == 0);
	EXPECT(strcmp(VALUE_IN("a=\xE9\xFF"), "\xC3\xA9\xC3\xBF") == 0);

	/* Java's modified UTF-8 stays as it is. */
	EXPECT(strcmp(VALUE_IN("a=\xED\xA0\xBD\xED\xB8\x80"), "\xED\xA0\xBD\xED\xB8\x80") == 0);
}

TEST(properties_with_a_blank_after_a_backslash)
{
	EXPECT(strcmp(VALUE_IN("a=b\\ \nc=d"), "b ") == 0);
	EXPECT(strcmp(VALUE_IN("  a=b\\ \n  c=d"), "b ") == 0);
	EXPECT(strcmp(VALUE_IN("a=b\\\\ \n  c=d"), "b\\") == 0);
	EXPECT(strcmp(VALUE_IN("a=b\\\n\nc=d"), "b") == 0);
	EXPECT(strcmp(VALUE_IN("a=b\\ \n  c"), "refused") == 0);
	EXPECT(strcmp(VALUE_IN("a=b\\\nc\\\t\nd"), "refused") == 0);
	EXPECT(strcmp(VALUE_IN("a=x.PlainLoginModule required \\ \nusername=u"), "refused") == 0);
}

TEST(properties_that_are_not_text)
{
	EXPECT(strcmp(VALUE_IN("a=b\0"), "refused") == 0);
	EXPECT(strcmp(VALUE_IN("a\0=\0b"), "refused") == 0);
	EXPECT(strcmp(VALUE_IN("a\0=\0\x3D\xD8"), "refused") == 0);
	EXPECT(strcmp(VALUE_IN("a\0=\0\x00\xDE"), "refused") == 0);
	EXPECT(strcmp(VALUE_IN("a=\\ud83dx"), "refused") == 0);
	EXPECT(strcmp(VALUE_IN("a=\\u0000"), "refused") == 0);
	EXPECT(strcmp(VALUE_IN("a=\\u12"), "refused") == 0);
}
