/*
 * What people write in a client's file and cannot have meant. Each returns NULL or the problem.
 */
#ifndef PGLSN_SLIPS_H
#define PGLSN_SLIPS_H

#include "settings/properties.h"

/* Quotes, a comment, or a placeholder that nothing fills in. */
extern Problem *slips_in_value(const Property *property, bool is_secret);

/* Whether this unknown name is a slip for that known one. `all` is the user's properties. */
extern Problem *slips_in_name(const Property *property, const char *known, const List *all);

/* Whether it could be some other program's property, and not a stray piece of a value. */
extern bool slips_is_property(const Property *property);

/* Whether it is of a schema registry's login or TLS, behind whatever prefix. */
extern bool slips_is_of_registry(const char *name);

#endif
