/*
 * What other roles have put in the extension's schema or on its tables. These need a transaction.
 */
#ifndef PGLSN_INTRUDERS_H
#define PGLSN_INTRUDERS_H

#include "nodes/pg_list.h"

/*
 * Raises an error if the schema holds an object that a non-superuser owns. The extension's script,
 * or an application that calls send(), could take such a function for the real one.
 */
extern void intruders_refuse(void);

#endif
