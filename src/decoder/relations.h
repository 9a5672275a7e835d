/*
 * Which tables and columns the plugin's client wants, by the catalog as of each change.
 */
#ifndef PGLSN_DECODER_RELATIONS_H
#define PGLSN_DECODER_RELATIONS_H

#include "lib/stringinfo.h"
#include "utils/hsearch.h"
#include "utils/rel.h"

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
	bool changes; /* it is captured, so updates, deletes and truncations are wanted too */
	int column_count;
	WantedColumn *columns;
	StringInfoData shape; /* the body of its SHAPE item, after the number */
	uint64 sent_as;		  /* how many shapes had been sent with this one; 0 if it never was */
} WantedRelation;

typedef struct Relations
{
	List *patterns; /* of TablePattern */
	List *columns;	/* of TableColumn */
	List *captured; /* the OIDs of the tables whose changes are wanted */
	MemoryContext context;
	HTAB *cache;
	uint64 generation;
} Relations;

extern void relations_init(Relations *relations);

/* Changes whenever the catalog may have. */
extern uint64 relations_generation(void);

/* NULL if the table is not wanted. The result lasts until the next call. */
extern WantedRelation *relations_find(Relations *relations, Relation relation);

#endif
