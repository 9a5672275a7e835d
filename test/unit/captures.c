#include "postgres.h"

#include "captures.h"

static Evaluation *
prepare_filter(const Description *view, Route *route, const RowShape *shape)
{
	return (Evaluation *) view;
}

Captured *
captures_make(const char *arguments, bool has_full_identity, RunFilter filter)
{
	static RowColumn columns[] = {{"id", INT4OID}, {"total", INT4OID}, {"note", TEXTOID}};
	static RowShape shape = {.column_count = lengthof(columns), .columns = columns};
	static ViewQuery query = {.text = ""};
	Description *table = description_parse(
		CAPTURED_OID,
		psprintf("{\"format\":1,\"schema\":\"s\",\"name\":\"t\",\"identity\":%s,"
				 "\"capture\":{%s,\"key\":[\"id\"],\"fields\":["
				 "{\"name\":\"id\",\"type\":\"int4\",\"typmod\":-1,\"flags\":\"ns\"},"
				 "{\"name\":\"total\",\"type\":\"int4\",\"typmod\":-1,\"flags\":\"ns\"},"
				 "{\"name\":\"note\",\"type\":\"text\",\"typmod\":-1,\"flags\":\"ts\"}]}}",
				 has_full_identity ? "\"full\"" : "[\"id\"]", arguments));

	table->filter = filter ? &query : NULL;
	return captured_create(table, table, &shape, prepare_filter, filter);
}

Bytes *
captures_values(const char *text)
{
	Bytes *values = text && *text ? palloc(3 * sizeof(Bytes)) : NULL;

	for (int i = 0; values && i < 3; i++)
	{
		size_t length = strcspn(text, ",");

		values[i] = *text == '-' ? NULL_BYTES : *text == '?' ? ABSENT_VALUE : (Bytes){text, length};
		text += length + 1;
	}
	return values;
}

CapturedChange
captures_change(const Captured *captured, const char *old, const char *new)
{
	Row row = {.values = captures_values(new),
			   .old = captures_values(old),
			   .action = !old	? ROW_INSERT
						 : !new ? ROW_DELETE
								: ROW_UPDATE};
	CapturedChange change;

	captured_read(captured, &row, &change);
	return change;
}
