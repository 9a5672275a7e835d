/*
 * CREATE, ALTER and DROP EXTENSION.
 */
#ifndef PGLSN_LIFECYCLE_H
#define PGLSN_LIFECYCLE_H

extern void lifecycle_install_hooks(void);

#endif
