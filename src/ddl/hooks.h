/*
 * Passes DDL on to ddl/tracking.c: from the extension's event triggers, and from hooks where
 * the server fires none, as with event_triggers = off.
 */
#ifndef PGLSN_DDL_HOOKS_H
#define PGLSN_DDL_HOOKS_H

extern void ddl_hooks_install(void);

#endif
