/*
 * Looks up a host name without holding up the process, which libpq's own lookup would: nothing
 * interrupts getaddrinfo(), not even a shutdown.
 */
#ifndef PGLSN_SOURCE_RESOLVER_H
#define PGLSN_SOURCE_RESOLVER_H

#include "server/lists.h"

/*
 * The host's numeric addresses, as strings; or NIL, with the reason in *problem. It calls `idle`
 * while it waits, which may raise an error or exit.
 */
extern List *resolver_find(const char *host, int timeout_ms, void (*idle)(void),
						   const char **problem);

#endif
