/*
 * Which Kafka properties a user may set. Needs only palloc and lists.
 *
 * This is a list of what is allowed and not of what is refused, because librdkafka has properties
 * that load libraries, run commands or acknowledge records into memory, and gains more each year.
 */
#ifndef PGLSN_SETTINGS_KAFKA_ALLOW_LIST_H
#define PGLSN_SETTINGS_KAFKA_ALLOW_LIST_H

#include "settings/kafka/properties.h"

typedef struct KafkaOption
{
	char *name; /* librdkafka's own name for it, never an alias; but linger.ms is linger.ms */
	char *value;
	bool secret;
} KafkaOption;

/*
 * Turns a list of Property into a list of KafkaOption, in which the last value of each name wins,
 * and a list of the Property values that are ignored. A file is often shared with other programs,
 * so an unknown name in the file is ignored, as the Java client does, unless it looks like a known
 * one misspelt. Without a registry, a registry's properties are ignored too. The problem that is
 * returned has every fault.
 */
extern Problem *allow_list_apply(const List *properties, bool has_registry, List **options,
								 List **ignored);

/* Whether the value of this option is the path of a file. */
extern bool allow_list_is_path(const char *name);

#endif
