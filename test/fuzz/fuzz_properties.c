/* Kafka options, as a setting and as a file. */
#include "postgres.h"

#include "settings/allow_list.h"
#include "settings/properties.h"
#include "support.h"

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	List *from_setting = NIL, *from_file = NIL, *options = NIL;

	if (!properties_parse_setting(pnstrdup((const char *) data, size), &from_setting))
		allow_list_apply(from_setting, &options);
	options = NIL;
	if (!properties_parse_file((const char *) data, size, &from_file))
		allow_list_apply(from_file, &options);
	support_reset();
	return 0;
}
