/*
 * Turns the properties of Kafka's Java client into librdkafka's, so that a file that already works
 * with other tools works here. Needs only palloc and lists.
 */
#ifndef PGLSN_JAVA_CLIENT_H
#define PGLSN_JAVA_CLIENT_H

#include "settings/properties.h"

/*
 * Gives a list of Property without those that mean nothing to a relay. Properties that the Java
 * client does not have pass through. One with no equivalent is a problem that names the nearest.
 */
extern Problem *java_client_translate(const List *properties, List **translated);

#endif
