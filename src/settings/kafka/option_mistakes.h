/*
 * What people write in a client's file and cannot have meant.
 */
#ifndef PGLSN_SETTINGS_KAFKA_OPTION_MISTAKES_H
#define PGLSN_SETTINGS_KAFKA_OPTION_MISTAKES_H

#include "settings/kafka/properties.h"

/* Quotes, a comment, or a placeholder that nothing fills in. Returns NULL or the problem. */
extern Problem *option_mistakes_in_value(const Property *property, bool is_secret);

/* Whether an unknown name is that known one misspelt. */
extern bool option_mistakes_is_near(const char *name, const char *known);

/* Whether it is that known one, of a login or of TLS, behind a prefix such as "producer.". */
extern bool option_mistakes_is_prefixed(const char *name, const char *known);

/* Whether it could be some other program's property, and not a stray piece of a value. */
extern bool option_mistakes_is_property(const Property *property);

/* Whether it is of a schema registry's login or TLS, behind whatever prefix. */
extern bool option_mistakes_is_of_registry(const char *name);

#endif
