/*
 * Which tables and columns the plugin's client wants, by the catalog as of each change.
 */
#ifndef PGLSN_DECODER_RELATIONS_H
#define PGLSN_DECODER_RELATIONS_H

#include "lib/stringinfo.h"
#include "utils/hsearch.h"
#include "utils/rel.h"

#include "server/compat.h"
#include "server/printer.h"

typedef struct WantedColumn
{
	AttrNumber number;
	Printer printer;
} WantedColumn;

typedef struct WantedRelation
{
	Oid oid;
	Oid root; /* itself, or the topmost table that it is a partition of */
	bool wanted;
	bool changes;		/* it is captured, so updates, deletes and truncations are wanted too */
	bool needs_catalog; /* to print one of its wanted columns */
	TupleDesc descriptor;
	int column_count;
	WantedColumn *columns;
	StringInfoData shape; /* the body of its SHAPE item, after the number */
	uint64 sent_as;		  /* how many shapes had been sent with this one; 0 if it never was */
} WantedRelation;

/* The table that the server's replay has found for a file. */
typedef struct ReplayedFile
{
	RelationFile file;
	WantedRelation *table;
} ReplayedFile;

typedef struct Relations
{
	List *patterns; /* of TablePattern */
	List *columns;	/* of TableColumn */
	List *captured; /* the OIDs of the tables whose changes are wanted */
	MemoryContext context;
	HTAB *cache; /* of WantedRelation */
	HTAB *files; /* of ReplayedFile */
	const ReplayedFile *last_file;
	uint64 generation; /* of the catalog that these are about */
} Relations;

extern void relations_init(Relations *relations);

/* Changes whenever the catalog may have. */
extern uint64 relations_generation(void);

/*
 * Of a table that is not wanted, only `oid` and `wanted` are filled in. The result lasts until the
 * next call of this or of relations_find_replayed().
 */
extern WantedRelation *relations_find(Relations *relations, Relation relation);

/* Likewise, for a change to that file which the server is replaying. It notes the file. */
extern WantedRelation *relations_find_replayed(Relations *relations, Relation relation,
											   RelationFile file);

/* Whether the cache has been filled, and no invalidation has come since. */
extern bool relations_are_current(const Relations *relations);

/*
 * The table of a file that was noted, or NULL. Needs no transaction. Ask relations_are_current()
 * first: an invalidation does not change the answer, only the next relations_find() does.
 */
extern WantedRelation *relations_find_file(Relations *relations, RelationFile file);

#endif
