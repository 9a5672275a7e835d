/*
 * The parts of sender/memory.h that are not inline. What the sender prints here reaches the
 * server's log, and `stats`, through the relay.
 */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "sender/memory.h"

void
memory_exhausted(void)
{
	fputs("out of memory\n", stderr);
	_exit(EXIT_FAILURE);
}

char *
memory_format(const char *format, ...)
{
	va_list arguments;
	char *text;
	int length;

	va_start(arguments, format);
	length = vasprintf(&text, format, arguments);
	va_end(arguments);
	return memory_checked(length < 0 ? NULL : text);
}
