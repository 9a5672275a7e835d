/*
 * What could keep a captured table's topic from being equal to it. These need a transaction.
 */
#ifndef PGLSN_DDL_CAPTURE_RISKS_H
#define PGLSN_DDL_CAPTURE_RISKS_H

#include "catalog/risks.h"

/* A list of Problem, for a table as the catalog has it, with its filter. It waits for no lock. */
extern List *capture_risks_of(const Description *table);

#endif
