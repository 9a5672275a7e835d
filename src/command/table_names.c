/*
 * Each part of a name is put in double quotes, unless it is a lone *. So Queue.my\.events,audit.*
 * becomes "Queue"."my.events","audit".*.
 */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "command/table_names.h"

#define SPACE " \t\n\r\f\v"

/* Copies a schema's or table's name, up to one of `ends` or a space. False if it is empty. */
static bool
copy_part(const char **at, char **out, const char *ends)
{
	const char *start = *at;
	char *written = *out;

	*(*out)++ = '"';
	for (; **at && !strchr(ends, **at) && !strchr(SPACE, **at); (*at)++)
	{
		if (**at == '\\' && (*at)[1])
			(*at)++;
		if (**at == '"')
			*(*out)++ = '"';
		*(*out)++ = **at;
	}
	*(*out)++ = '"';
	if (*at == start + 1 && *start == '*')
	{
		*written = '*';
		*out = written + 1;
	}
	return *at > start;
}

char *
table_names_translate(const char *names)
{
	const char *at = names + strspn(names, SPACE);
	char *list, *out;

	/* The worst is a quote for each name. */
	if (!(list = out = malloc(4 * strlen(at) + 8)))
		return NULL;
	while (copy_part(&at, &out, ".,") && *at == '.')
	{
		*out++ = *at++;
		if (!copy_part(&at, &out, ","))
			break;
		at += strspn(at, SPACE);
		*out++ = *at;
		if (!*at)
			return list;
		if (*at++ != ',')
			break;
		at += strspn(at, SPACE);
	}
	free(list);
	return NULL;
}
