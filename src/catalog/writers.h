/*
 * Waiting for the writers of several tables without making one of them a deadlock's victim.
 */
#ifndef PGLSN_WRITERS_H
#define PGLSN_WRITERS_H

#include "nodes/pg_list.h"

/* Takes a share lock on each table (OID), which keeps writers out until the transaction ends. */
extern void writers_lock_out(List *tables);

#endif
