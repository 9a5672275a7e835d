/*
 * Prepares a template. The writer notes each blank's place and schema as it comes to it.
 */
#include "postgres.h"

#include "format/connect_template.h"

ConnectTemplate
connect_template_create(ConnectWriter write, int count)
{
	return (ConnectTemplate){write, count, .blanks = palloc0(sizeof(ConnectBlank) * (count + 1))};
}

void
connect_template_prepare(ConnectTemplate *template, const char *opening,
						 const ConnectSchema *schema, const ConnectValue *value,
						 const char *closing)
{
	ConnectBlank *blanks = template->blanks;
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfoString(&text, opening);
	template->write(&text, schema, value);
	appendStringInfoString(&text, closing);
	blanks[template->count].place = text.len;
	for (int i = 0; i < template->count; i++)
	{
		Assert(blanks[i].schema && blanks[i].place <= blanks[i + 1].place);
		blanks[i + 1].text_start = blanks[i].place;
	}
	template->text =
		(Bytes){memcpy(palloc0(text.len + TEMPLATE_BLOCK), text.data, text.len), (size_t) text.len};
	pfree(text.data);
}
