/*
 * An unknown name in a shared file is ignored, and a value is taken literally. Either can hide a
 * mistake until a login fails with no clue, or events travel in the clear: security.protocl=SSL, or
 * sasl.password=${env:SECRET}. The guesses here turn those into errors that name the line.
 */
#include "postgres.h"

#include "utils/varlena.h"

#include "settings/kafka/option_mistakes.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define NAME_CHARACTERS LETTERS "0123456789._-"
#define MOST_EDITS 2

static bool
begins_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

/* Kafka's ${env:NAME} and ${file:path:key} anywhere; a shell's or a template's as a whole value. */
static bool
has_placeholder(const char *value, bool is_secret)
{
	size_t length = strlen(value);

	for (const char *at = value; (at = strstr(at, "${")); at += 2)
	{
		size_t word = strspn(at + 2, NAME_CHARACTERS);

		if (word > 0 && at[2 + word] == ':' && strchr(at, '}') &&
			(!is_secret || at == value || begins_with(at, "${env:") || begins_with(at, "${file:") ||
			 begins_with(at, "${dir")))
			return true;
		if (word > 0 && at == value && strcmp(at + 2 + word, "}") == 0)
			return true;
	}
	return begins_with(value, "{{") && length > 4 && strcmp(value + length - 2, "}}") == 0;
}

Problem *
option_mistakes_in_value(const Property *property, bool is_secret)
{
	const char *value = property->value;
	size_t length = strlen(value);

	/* Any text will do for client.id or client.rack, and a trust store often needs no password. */
	if (begins_with(property->name, "client.") || strstr(property->name, "truststore.password"))
		return NULL;
	if (has_placeholder(value, is_secret))
		return properties_problem(property, "has a placeholder, which is not filled in here",
								  "Write the value itself in place of ${...} or {{...}}.");
	if (is_secret || !property->in_file)
		return NULL;
	if (properties_is_curly_quote(value) ||
		(length > 1 && strchr("\"'", value[0]) && value[length - 1] == value[0]))
		return properties_problem(property, "has quotes, which would be part of its value",
								  "Remove the quotes.");
	if ((strstr(value, " #") || strstr(value, "\t#")) && !strpbrk(value, "/\n"))
		return properties_problem(property, "has a comment, which would be part of its value",
								  "Put the comment on a line of its own.");
	return NULL;
}

bool
option_mistakes_is_near(const char *name, const char *known)
{
	int length = (int) strlen(name), known_length = (int) strlen(known);
	char plain[NAMEDATALEN];

	if (abs(length - known_length) > MOST_EDITS || length >= NAMEDATALEN)
		return false;
	for (int i = 0; i < length; i++)
		plain[i] = (char) (IS_HIGHBIT_SET(name[i]) ? '?'
						   : strchr("_-", name[i]) ? '.'
												   : pg_ascii_tolower((unsigned char) name[i]));
	return varstr_levenshtein(plain, length, known, known_length, 1, 1, 1, true) <= MOST_EDITS;
}

bool
option_mistakes_is_of_registry(const char *name)
{
	return strstr(name, "basic.auth.") || strstr(name, "bearer.auth.") ||
		   strstr(name, "schema.registry.ssl.");
}

/* To pass over producer.security.protocol, say, would send the events in the clear. */
bool
option_mistakes_is_prefixed(const char *name, const char *known)
{
	const char *tail = name + strlen(name) - Min(strlen(name), strlen(known));

	if (tail == name || tail[-1] != '.' || strcmp(tail, known) != 0)
		return false;
	if (option_mistakes_is_of_registry(name))
		return option_mistakes_is_of_registry(known);
	return begins_with(known, "security.") || begins_with(known, "sasl.") ||
		   begins_with(known, "ssl.");
}

bool
option_mistakes_is_property(const Property *property)
{
	const char *name = property->name;

	return property->has_separator && name[strspn(name, NAME_CHARACTERS)] == '\0' &&
		   (strchr(name, '.') || strcmp(name, "topic") == 0);
}
