/*
 * Other people's objects in the extension's schema. A function there could be taken for one of
 * ours, and would then run as whoever called it.
 */
#ifndef PGLSN_CATALOG_SCHEMA_OWNER_CHECK_H
#define PGLSN_CATALOG_SCHEMA_OWNER_CHECK_H

/* Raises an error if the schema has an object of a role that is no superuser. */
extern void schema_owner_check_refuse(void);

/*
 * Makes room for an update: each function, relation or type that has one of these names (an array
 * as text) and is not the extension's gets its OID appended to its name, with a warning.
 */
extern void schema_owner_check_rename(const char *names);

#endif
