/*
 * Finds out which tables a statement has changed, and passes them to ddl/tracking.h.
 */
#ifndef PGLSN_DDL_HOOKS_H
#define PGLSN_DDL_HOOKS_H

extern void ddl_hooks_install(void);

#endif
