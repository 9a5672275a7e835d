/*
 * The remote server's tables and publication, as its catalog has them now. Reading them takes no
 * lock on any table.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_CATALOG_H
#define PGLSN_UPSTREAM_REMOTE_CATALOG_H

#include "table/rules.h"
#include "table/sighting.h"
#include "upstream/remote/remote.h"

/* The comment by which the relay knows a publication that it has made, and so may add to. */
#define PUBLICATION_MARK "Made by pglsn_kafka, which adds the tables that it relays."

/* SQL for the transaction that made the table c. */
#define REMOTE_CATALOG_MADE_BY                                                                     \
	"(SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum = -1)"

/*
 * SQL for whether a table has had a new name, schema or owner since it was made. Until then, one
 * command has written both its row y in pg_type and the row `made` of a system column.
 */
#define REMOTE_CATALOG_WAS_RENAMED "NOT (y.xmin = made.xmin AND y.cmin = made.cmin)"

typedef struct RemotePublication
{
	const char *name;
	Oid oid; /* invalid if it does not exist */
	bool is_ours;
	bool has_inserts;
	bool via_root;
	bool has_generated; /* stored generated columns */
	bool is_for_all;	/* FOR ALL TABLES */
	char *trace; /* the transaction that last set its options, a space, and a hash of those */
} RemotePublication;

typedef struct RemoteTable
{
	Description *description; /* with the route that its rows take, if any */
	char kind;
	struct RemoteTable *parent; /* if it is a partition */
	List *generated;			/* the names of such columns */
	TransactionId made_by;
	TransactionId named_by;	   /* the last to make, rename or attach it */
	TransactionId attached_by; /* if it is a partition */
	bool looks_detached; /* one transaction last wrote all its columns, as DETACH PARTITION does */
	Traces traces;

	/* If the publication has it: the kind and OID of that entry, so an entry made anew differs. */
	char *membership;
	TransactionId added_by;
	bool has_row_filter;
	List *column_list;
	bool is_excepted; /* from FOR ALL TABLES, which PostgreSQL 19 allows */

	/* A DETACH PARTITION CONCURRENTLY has begun and not ended. */
	bool is_half_detached;
	char *detach_inserts; /* its count of inserts, if it or a table above it is such */

	/* If it is relayed */
	TableName listed_as;	   /* the name in the settings or routes that takes it */
	struct RemoteTable *owner; /* the table that has or had that name */
} RemoteTable;

typedef struct RemoteCatalog
{
	RemotePublication publication;
	List *tables; /* of RemoteTable, by OID */
} RemoteCatalog;

/*
 * The tables that the rules name, the owners among the sightings, and all that are above and below
 * them. Each that the rules relay has its route and its owner.
 */
extern RemoteCatalog *remote_catalog_read(const Remote *remote, const TableRules *rules,
										  const List *sightings);

/*
 * Sends a query for one row: a value that changes whenever that function's result does, the oldest
 * transaction that is running, and then the end of WAL.
 */
extern void remote_catalog_ask_digest(const Remote *remote, const TableRules *rules,
									  const List *sightings);

extern void remote_catalog_read_publication(const Remote *remote, const char *name,
											RemotePublication *publication);

/* NULL if it is not among them. */
extern RemoteTable *remote_catalog_find(const RemoteCatalog *catalog, const char *schema,
										const char *name);
extern RemoteTable *remote_catalog_find_oid(const RemoteCatalog *catalog, Oid oid);

/* The names, quoted, that the rules spell out and `but` does not, and that no table has. */
extern List *remote_catalog_missing_names(const TableRules *rules, const RemoteCatalog *catalog,
										  const List *but);

/*
 * A list of Problem: names that no table has, and tables whose rows cannot be sent as they should.
 */
extern List *remote_catalog_risks(const TableRules *rules, const RemoteCatalog *catalog,
								  bool wal2json);

/* An SQL array of the owners among the sightings that have not ended. */
extern char *remote_catalog_owner_oids(const List *sightings);

/* A JSON array with each name that a relayed table's payload column can have. */
extern char *remote_catalog_payload_names(const TableRules *rules);

/*
 * The quoted name of a table that may have stood in for an outbox unpublished, or NULL. Such a
 * table is not in this catalog, has a payload column, was renamed since `horizon`, and has had
 * rows.
 */
extern const char *remote_catalog_find_stray(const Remote *remote, const TableRules *rules,
											 const RemoteCatalog *catalog, TransactionId horizon);

/* Whether any row may ever have been inserted. It waits while DDL has the table locked. */
extern bool remote_catalog_has_had_rows(const Remote *remote, Oid table);

/* The type without its domains; InvalidOid if there is none. */
extern Oid remote_catalog_base_type(const Remote *remote, Oid type);

#endif
