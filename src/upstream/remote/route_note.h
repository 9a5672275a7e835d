/*
 * Names, on the remote server, tables that have routes, for a relay that comes after the host is
 * lost. upstream/remote/doubt.h says which tables need that.
 *
 * The note is the comment of an empty publication, <slot>_routes, which nobody reads a stream with.
 * A role that may create nothing in the database cannot write it, and neither can a relay that
 * reads a standby. add_remote_route() then refuses the route until the database's owner has written
 * it.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_ROUTE_NOTE_H
#define PGLSN_UPSTREAM_REMOTE_ROUTE_NOTE_H

#include "upstream/remote/catalog.h"

/* The names, spelled as in pglsn_kafka.tables. Empty if there is no note. */
extern const char *route_note_read(const Remote *remote, const char *slot);

/* Writes nothing if the note has just these names. With none it is dropped. */
extern void route_note_write(const Remote *remote, const char *slot, const char *names);

/* A TablePattern for each routed table that a relay without the route would not doubt otherwise. */
extern List *route_note_wanted(const TableRules *rules, const Remote *remote,
							   const RemoteCatalog *catalog, const char *plugin);

/*
 * The same, less the listed tables that lack a standard column. Such a table's row blocks a
 * successor that has the same list, so only one that has lost the list too needs the note.
 */
extern List *route_note_needed(const TableRules *rules, const Remote *remote,
							   const RemoteCatalog *catalog, const char *plugin);

/* A list of Problem, if the note lacks some of the needed tables. */
extern List *route_note_risks(const Remote *remote, const char *slot, const List *needed);

/* Adds the table to the note if it is needed, and reports at that level if that fails. */
extern void route_note_require(const Remote *remote, const char *slot, const List *needed,
							   const TableName *table, int level);

#endif
