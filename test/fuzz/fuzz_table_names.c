/* Whatever the command makes of pg_listener's list, the extension must be able to read. */
#include "postgres.h"

#include "command/table_names.h"
#include "settings/syntax.h"
#include "support.h"

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	char *list = table_names_translate(pnstrdup((const char *) data, size));
	List *patterns;

	if (list && (syntax_tables(list, &patterns) || !patterns))
		abort();
	free(list);
	support_reset();
	return 0;
}
