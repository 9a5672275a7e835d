/*
 * CREATE, ALTER and DROP EXTENSION, and statements on a database that does not have it yet.
 */
#ifndef PGLSN_LIFECYCLE_H
#define PGLSN_LIFECYCLE_H

extern void lifecycle_install_hooks(void);

#endif
