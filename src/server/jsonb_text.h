/*
 * A jsonb's text, exactly as the server's jsonb_out() gives it, in about a third of the time.
 */
#ifndef PGLSN_SERVER_JSONB_TEXT_H
#define PGLSN_SERVER_JSONB_TEXT_H

#include "common/bytes.h"

/* In the current memory context, and with a terminator. Raises an error beyond 1 GB. */
extern Bytes jsonb_text(Datum jsonb);

#endif
