/*
 * Turns the properties of Kafka's Java client into librdkafka's, so that a file that already works
 * with other tools works here. Needs only palloc and lists.
 */
#ifndef PGLSN_SETTINGS_KAFKA_JAVA_CLIENT_H
#define PGLSN_SETTINGS_KAFKA_JAVA_CLIENT_H

#include "settings/kafka/properties.h"

/*
 * Appends each Property that this one stands for, out of the list `all`. `canonical` is its name
 * with librdkafka's aliases resolved. One that the Java client does not have passes through. One
 * with no equivalent is a problem that names the nearest.
 */
extern Problem *java_client_translate(const Property *property, const char *canonical,
									  const List *all, List **translated);

/* Whether the property of this canonical name is known to mean nothing to a relay. */
extern bool java_client_is_ignored(const char *name, bool in_file, bool has_registry);

/* Our name for a property that the Java client calls otherwise, or else the same name. */
extern const char *java_client_own_name(const char *name);

/* The names that only the Java client has and that matter here, from 0 on, and then NULL. */
extern const char *java_client_name(size_t number);

#endif
