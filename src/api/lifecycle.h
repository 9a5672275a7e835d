/*
 * CREATE, ALTER and DROP EXTENSION, and statements on a database that does not have it yet.
 */
#ifndef PGLSN_API_LIFECYCLE_H
#define PGLSN_API_LIFECYCLE_H

extern void lifecycle_install_hooks(void);

#endif
