/* A captured table s.t (id int PRIMARY KEY, total int NOT NULL, note text), with no server. */
#ifndef PGLSN_UNIT_CAPTURES_H
#define PGLSN_UNIT_CAPTURES_H

#include "route/captured.h"

#define CAPTURED_OID 20000

/* The arguments of capture() as members of JSON. */
#define AS(format, envelope) "\"format\":\"" format "\",\"envelope\":\"" envelope "\""

/* `filter` stands in for the server's executor, and may be NULL. */
extern Captured *captures_make(const char *arguments, bool has_full_identity, RunFilter filter);

/* Reads "1,5,abc", in which - is NULL and ? is absent. NULL gives NULL. */
extern Bytes *captures_values(const char *text);

/* Without `old` it is an insert, and without `new` a delete. "" is an update with no old row. */
extern CapturedChange captures_change(const Captured *captured, const char *old, const char *new);

#endif
