/*
 * The Visit to this database.
 */
#ifndef PGLSN_UPSTREAM_LOCAL_VISIT_H
#define PGLSN_UPSTREAM_LOCAL_VISIT_H

#include "upstream/visit.h"

/* In the caller's transaction. */
extern void local_visit_run(Visitor visitor, void *argument);

#endif
