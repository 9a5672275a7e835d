/*
 * The relay tells the sender each text once, and records carry only the numbers. The list gains an
 * entry for each distinct schema, not for each time that one is made.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "table/stored_json.h"
#include "format/own_schemas.h"

static List *texts;

uint32
own_schemas_add(const char *text)
{
	int at = names_find(texts, text);
	MemoryContext caller;

	if (at >= 0)
		return (uint32) at + 1;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	texts = lappend(texts, pstrdup(text));
	MemoryContextSwitchTo(caller);
	return own_schemas_count();
}

uint32
own_schemas_count(void)
{
	return (uint32) list_length(texts);
}

const char *
own_schemas_text(uint32 number)
{
	return list_nth(texts, (int) number - 1);
}
