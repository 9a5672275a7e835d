/*
 * Topic templates, such as outbox.event.${aggregatetype}.
 */
#ifndef PGLSN_TABLE_TEMPLATE_H
#define PGLSN_TABLE_TEMPLATE_H

#include "server/lists.h"

typedef struct TemplatePart
{
	char *text;
	bool is_column;
} TemplatePart;

/* A list of TemplatePart, or NIL with *problem set to a sentence. */
extern List *template_parse(const char *text, const char **problem);
extern char *template_print(const List *parts);

#endif
