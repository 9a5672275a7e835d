/*
 * The one place that chooses between the implementations of an upstream.
 */
#ifndef PGLSN_UPSTREAM_CHOICE_H
#define PGLSN_UPSTREAM_CHOICE_H

#include "upstream/visit.h"

/*
 * For the relay, by its settings. It does not connect, and lasts as long as the process. Raises an
 * error if the host is the upstream, and its wal_level is too low.
 */
extern Upstream *upstream_create(void);

/*
 * For any other process: begins a visit, calls `visitor`, and ends the visit, also on an error. A
 * remote visit has the relay's rights and not the caller's, so `authorize_remote` is called first,
 * and may raise an error.
 */
extern void upstream_visit(Visitor visitor, void *argument, void (*authorize_remote)(void));

#endif
