/*
 * The remote server's tables and publication, as its catalog has them now. Reading them takes no
 * lock on any table.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_CATALOG_H
#define PGLSN_UPSTREAM_REMOTE_CATALOG_H

#include "table/description.h"
#include "upstream/remote/remote.h"

/* The comment by which the relay knows a publication that it has made, and so may add to. */
#define PUBLICATION_MARK "Made by pglsn_kafka, which adds the tables that it relays."

/* SQL for the transaction that made the table c. */
#define REMOTE_CATALOG_MADE_BY                                                                     \
	"(SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum = -1)"

typedef struct RemotePublication
{
	const char *name;
	Oid oid; /* invalid if it does not exist */
	bool is_ours;
	bool has_inserts;
	bool via_root;
	bool has_generated; /* stored generated columns */
} RemotePublication;

typedef struct RemoteTable
{
	Description *description; /* its route is set by remote_rules_resolve() */
	char kind;
	struct RemoteTable *parent; /* if it is a partition */
	List *generated;			/* the names of such columns */
	TransactionId named_by;		/* the last to make, rename or attach it */

	/* If the publication has it: the catalog row that says so, which each new entry is another. */
	char *membership;
	TransactionId added_by;
	bool has_row_filter;
	List *column_list;
	bool is_excepted; /* from FOR ALL TABLES, which PostgreSQL 19 allows */

	/* A DETACH PARTITION CONCURRENTLY has begun and not ended. */
	bool is_half_detached;
	char *detach_inserts; /* its count of inserts, if it or a table above it is such */

	/* From remote_rules_resolve(), if it is relayed */
	TableName listed_as;	   /* the name in the settings or routes that takes it */
	struct RemoteTable *owner; /* the table that has or had that name */
} RemoteTable;

typedef struct RemoteCatalog
{
	RemotePublication publication;
	List *tables; /* of RemoteTable, by OID */
} RemoteCatalog;

/* The tables with these names or OIDs, and all that are above and below them. */
typedef struct RemoteSearch
{
	const List *patterns; /* of TablePattern */
	const List *oids;
	const char *publication;
} RemoteSearch;

extern RemoteCatalog *remote_catalog_read(const Remote *remote, const RemoteSearch *search);

/*
 * Sends a query for one row: a value that changes whenever that function's result does, the oldest
 * transaction that is running, and then the end of WAL.
 */
extern void remote_catalog_ask_digest(const Remote *remote, const RemoteSearch *search);

extern void remote_catalog_read_publication(const Remote *remote, const char *name,
											RemotePublication *publication);

/* NULL if it is not among them. */
extern RemoteTable *remote_catalog_find(const RemoteCatalog *catalog, const char *schema,
										const char *name);
extern RemoteTable *remote_catalog_find_oid(const RemoteCatalog *catalog, Oid oid);

/* Whether any row may ever have been inserted. */
extern bool remote_catalog_has_had_rows(const Remote *remote, Oid table);

/* The type without its domains; InvalidOid if there is none. */
extern Oid remote_catalog_base_type(const Remote *remote, Oid type);

#endif
