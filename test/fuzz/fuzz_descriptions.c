/* Table descriptions and their routes. One that is accepted must survive printing and reading. */
#include "postgres.h"

#include "table/description.h"
#include "support.h"

#define START "{\"format\":1,\"schema\":\"s\",\"name\":\"t\","
#define FORMAT "\"format\":\"json\",\"envelope\":\"debezium\","

/* NULL if it is refused. */
static Description *
try_to_parse(const char *json)
{
	jmp_buf refused;
	Description *volatile description = NULL;

	support_on_error = &refused;
	if (setjmp(refused) == 0)
		description = description_parse(1, json);
	support_on_error = NULL;
	return description;
}

static void
check(const char *json)
{
	Description *description = try_to_parse(json);
	const char *printed;
	ListCell *cell;

	if (!description)
		return;
	foreach(cell, description->former_names)
		if (!((FormerName *) lfirst(cell))->name || ((FormerName *) lfirst(cell))->reference < 0)
			abort();
	foreach(cell, description->route ? route_references(description->route) : NIL)
		columns_find(description->columns, description->column_count, *(char **) lfirst(cell));
	printed = description_print(description);
	if (strcmp(printed, description_print(description_parse(1, printed))) != 0)
		abort();
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	const char *text = pnstrdup((const char *) data, size);

	check(text);
	check(psprintf(START "%s}", text));
	check(psprintf(START "\"query\":{\"text\":\"\",\"definition\":\"\",%s}}", text));
	check(psprintf(START "\"query\":{\"text\":\"\",\"definition\":\"\",\"inputs\":[{%s}]}}", text));
	check(psprintf(START "\"route\":{\"topic\":\"t\",\"payload_column\":\"p\",%s}}", text));
	check(psprintf(START "\"capture\":{" FORMAT "%s}}", text));
	check(psprintf(START "\"capture\":{" FORMAT "\"options\":{%s}}}", text));
	check(psprintf(START "\"capture\":{" FORMAT "\"fields\":[{\"name\":\"c\",%s}]}}", text));
	support_reset();
	return 0;
}
