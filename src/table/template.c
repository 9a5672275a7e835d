/*
 * A route's topic as its parts: "out.${kind}" is the text "out." and then the column kind. Only the
 * fixed text can be checked here. The whole topic is checked for each row, by record_finish().
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "server/row.h"
#include "table/template.h"

static List *
add_part(List *parts, const char *text, size_t length, bool is_column)
{
	TemplatePart *part = palloc(sizeof(TemplatePart));

	part->text = pnstrdup(text, length);
	part->is_column = is_column;
	return lappend(parts, part);
}

List *
template_parse(const char *text, const char **problem)
{
	List *parts = NIL;
	StringInfoData sample; /* the topic if each column held one letter */

	initStringInfo(&sample);
	while (*text)
	{
		const char *opening = strstr(text, "${");
		const char *closing = opening ? strchr(opening, '}') : NULL;
		size_t fixed = opening ? (size_t) (opening - text) : strlen(text);

		if (fixed > 0)
			parts = add_part(parts, text, fixed, false);
		appendBinaryStringInfo(&sample, text, (int) fixed);
		if (!opening)
			break;
		if (!closing || closing == opening + 2)
		{
			*problem = "Each ${ needs a column's name and a closing brace.";
			return NIL;
		}
		parts = add_part(parts, opening + 2, (size_t) (closing - opening - 2), true);
		appendStringInfoChar(&sample, 'x');
		text = closing + 1;
	}
	*problem = TOPIC_RULE ".";
	return topic_is_legal(bytes_of(sample.data)) ? parts : NIL;
}

char *
template_print(const List *parts)
{
	StringInfoData text;

	initStringInfo(&text);
	foreach_ptr(TemplatePart, part, parts)
		appendStringInfo(&text, part->is_column ? "${%s}" : "%s", part->text);
	return text.data;
}
