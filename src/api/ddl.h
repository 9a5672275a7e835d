/*
 * Passes DDL on to ddl/tracking.c: from the extension's event triggers, and from hooks where
 * the server fires none, as with event_triggers = off.
 */
#ifndef PGLSN_API_DDL_H
#define PGLSN_API_DDL_H

extern void ddl_install_hooks(void);

#endif
