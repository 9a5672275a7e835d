/*
 * Whether the remote server's publication gives pgoutput every row of the relayed tables, and the
 * making of one that does. Each catalog here is from remote_rules_resolve().
 */
#ifndef PGLSN_PUBLICATION_H
#define PGLSN_PUBLICATION_H

#include "source/remote_rules.h"

extern bool publication_is_read_by(const char *plugin);

/*
 * Makes the publication if it is missing, or adds what it lacks if it is ours, and returns whether
 * it did. If the role may not, the error gives the statement.
 */
extern bool publication_complete(const RemoteRules *rules, const Remote *remote,
								 const RemoteCatalog *catalog);

/* A list of Risk. Those that are fatal would lose rows or columns. */
extern List *publication_risks(const RemoteRules *rules, const Remote *remote,
							   const RemoteCatalog *catalog);

/* The table itself or the highest above it that the publication has, or NULL. */
extern const RemoteTable *publication_entry_for(const RemoteTable *table);

/* For KnownTable.coverage. */
extern char *publication_coverage(const RemoteTable *table);

/* Whether it is a half-detached partition that has had rows since `known`, which may be NULL. */
extern bool publication_missed_detaching(const RemoteTable *table, const KnownTable *known);

/* Whether it gives a partition's rows as those of a table that is not relayed alike. */
extern bool publication_misnames(const RemotePublication *publication, const RemoteTable *table);

/* Unless it is another's, or another slot may need it. */
extern void publication_drop_own(const Remote *remote, const char *name);

#endif
