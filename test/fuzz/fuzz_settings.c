/* What people type into settings and routes. A template must also print back as it was. */
#include "postgres.h"

#include "catalog/template.h"
#include "settings/syntax.h"
#include "support.h"

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	const char *text = pnstrdup((const char *) data, size);
	const char *problem;
	XLogRecPtr lsn;
	List *list = NIL;

	syntax_tables(text, &list);
	list = NIL;
	syntax_databases(text, &list);
	syntax_lsn(text, &lsn);
	syntax_brokers(text);
	syntax_slot(text);
	if ((list = template_parse(text, &problem)) && strcmp(template_print(list), text) != 0)
		abort();
	support_reset();
	return 0;
}
