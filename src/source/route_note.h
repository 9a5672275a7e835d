/*
 * Names, on the remote server, tables that have routes, for a relay that comes after the host is
 * lost. relay/remote_doubt.h says which tables need that.
 *
 * The note is the comment of an empty publication, <slot>_routes, which nobody reads a stream with.
 * A role that may create nothing in the database leaves no note, and neither does a relay that
 * reads a standby.
 */
#ifndef PGLSN_ROUTE_NOTE_H
#define PGLSN_ROUTE_NOTE_H

#include "source/remote.h"

/* The names, spelled as in pglsn_kafka.tables. Empty if there is no note. */
extern const char *route_note_read(const Remote *remote, const char *slot);

/* Writes nothing if the note has just these names. With none it is dropped. */
extern void route_note_write(const Remote *remote, const char *slot, const char *names);

#endif
