/*
 * The command allocates only while it starts, so the strings that text() returns are never freed.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "command/say.h"

static char *format_text(const char *format, va_list arguments)
	__attribute__((format(printf, 1, 0)));

static char *
format_text(const char *format, va_list arguments)
{
	char *result;

	if (vasprintf(&result, format, arguments) >= 0)
		return result;
	fputs(COMMAND ": out of memory\n", stderr);
	exit(1);
}

static void
print_line(char *line)
{
	char *end = line;

	for (const char *at = line; *at; at++)
		if ((unsigned char) *at >= ' ')
			*end++ = *at;
		else if (end > line && end[-1] != ' ' && at[1])
			*end++ = ' ';
	*end = '\0';
	fprintf(stderr, COMMAND ": %s\n", line);
	free(line);
}

void
say(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_line(format_text(format, arguments));
	va_end(arguments);
}

void
die(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_line(format_text(format, arguments));
	va_end(arguments);
	exit(1);
}

char *
text(const char *format, ...)
{
	va_list arguments;
	char *result;

	va_start(arguments, format);
	result = format_text(format, arguments);
	va_end(arguments);
	return result;
}
