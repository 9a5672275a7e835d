/*
 * Whether the remote server's publication gives pgoutput every row of the relayed tables, and the
 * making of one that does.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_PUBLICATION_H
#define PGLSN_UPSTREAM_REMOTE_PUBLICATION_H

#include "upstream/remote/catalog.h"

extern bool publication_is_read_by(const char *plugin);

/* False if the plugin reads a publication that names its tables, and so gives no other's rows. */
extern bool publication_gives_whole_schemas(const TableRules *rules, const Remote *remote,
											const char *plugin);

/*
 * Makes the publication if it is missing, or adds what it lacks if it is ours, and returns whether
 * it did. If the role may not, the error gives the statement.
 */
extern bool publication_complete(const TableRules *rules, const Remote *remote,
								 const RemoteCatalog *catalog);

/*
 * Whether the server is of a minor version before May 2025, in which this can happen:
 *
 *   a writer inserts; the table joins the publication; the writer commits; another inserts.
 *
 * The walsender decodes the first insert with the catalog of its time, remembers that the table is
 * not published, and leaves out the second insert and all later ones, until the stream ends.
 *
 * When the relay adds a table, its lock rules that out. When it finds that a person has, it waits
 * for the table's open writers, and then notes the end of WAL in Sighting.began_lsn. A stream
 * that starts from there on is sound, so upstream/remote/watch.c replaces one that started
 * before.
 */
extern bool publication_has_stale_cache(const Remote *remote);

/* Whether the publication has the table by another entry than at `last`, which may be NULL. */
extern bool publication_is_joined_by(const RemoteTable *table, const Sighting *last);

/*
 * On such a server, waits for the open writers of each table that has joined the publication since
 * these sightings. Raises an error after some seconds.
 */
extern void publication_await_joined(const Remote *remote, const RemoteCatalog *catalog,
									 const List *sightings);

/* A list of Problem. Those that are fatal would lose rows or columns. */
extern List *publication_risks(const TableRules *rules, const Remote *remote,
							   const RemoteCatalog *catalog);

/* The table itself or the highest above it that the publication has, or NULL. */
extern const RemoteTable *publication_entry_for(const RemoteTable *table);

/* The entry that has the table, for Sighting.coverage. If it is half detached, its insert count. */
extern char *publication_coverage(const RemoteTable *table);

/* Whether it is a half-detached partition that has had rows since `last`, which may be NULL. */
extern bool publication_missed_detaching(const RemoteTable *table, const Sighting *last);

/* Whether this partition's rows come as those of a parent that has another route, or none. */
extern bool publication_misnames(const RemotePublication *publication, const RemoteTable *table);

/* Drops the publication, unless a person made it or another slot may need it. */
extern void publication_drop_own(const Remote *remote, const char *name);

#endif
