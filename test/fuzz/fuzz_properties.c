/* Kafka options, as a setting and as a file. */
#include "postgres.h"

#include "settings/kafka/allow_list.h"
#include "settings/kafka/properties.h"
#include "support.h"

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	List *properties = NIL, *options, *ignored;

	properties_parse_file((const char *) data, size, &properties);
	properties_parse_setting(pnstrdup((const char *) data, size), &properties);
	allow_list_apply(properties, size % 2, &options, &ignored);
	support_reset();
	return 0;
}
