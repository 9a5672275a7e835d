/*
 * Writes records to the WAL as part of the caller's transaction.
 */
#ifndef PGLSN_EMIT_H
#define PGLSN_EMIT_H

#include "server/row.h"

/* Call before the first record. `level` is that of the complaint if no slot would keep them. */
extern void emit_prepare(const char *function, int level);
extern void emit_record(const Record *record);

/* Call when this transaction has changed the installation. */
extern void emit_forget(void);

/* Text in the database's encoding, as UTF-8. Raises an error if it has no such form. */
extern Bytes emit_utf8(Bytes text);

#endif
