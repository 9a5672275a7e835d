/*
 * What a relay remembers of a table whose DDL it cannot follow. route/sighted_tables.c says how
 * sightings place a row, and upstream/remote/review.c how they are made.
 */
#ifndef PGLSN_TABLE_SIGHTING_H
#define PGLSN_TABLE_SIGHTING_H

#include "table/description.h"

/*
 * The transactions that last wrote some of a table's rows in the catalog. They show a change that
 * has been undone, which the description does not. All are 0 where they are not known.
 */
typedef struct Traces
{
	TransactionId type;	   /* of its row type, which a new name, schema or role changes */
	TransactionId schema;  /* of its schema, which a new name or a GRANT changes */
	TransactionId rewrite; /* the last to rewrite it and change no column, as SET LOGGED does */
	uint32 columns; /* the sum of those of its columns, which any change to a column changes */
	Oid role;		/* the one that it belongs to */
} Traces;

/*
 * A relayed table as a review of the catalog saw it. Each position is the end of WAL at a review,
 * so the DDL itself committed at some unknown place before that.
 */
typedef struct Sighting
{
	Description *description; /* with the route that it had */
	TableName listed_as;	  /* the name in the list or the routes that takes it */
	bool is_owner;			  /* of that name, and not a partition below the owner */
	bool is_partitioned;
	char *coverage; /* the entry by which the publication had it, or NULL */
	Traces traces;
	XLogRecPtr began_lsn;	   /* it has been relayed from here on, under whatever name */
	XLogRecPtr named_lsn;	   /* it has had this name, and no other, from here on */
	XLogRecPtr shaped_lsn;	   /* it has had these columns, and no others, from here on */
	XLogRecPtr reoptioned_lsn; /* the publication may have had other options up to here */
	XLogRecPtr ended_lsn;	   /* it was no longer like this by here; invalid if it still is */
} Sighting;

/* The table as it was at the last review, or NULL. The list is of Sighting. */
static inline Sighting *
sighting_find(const List *sightings, Oid table)
{
	ListCell *cell;

	foreach(cell, sightings)
	{
		Sighting *sighting = lfirst(cell);

		if (sighting->description->table.oid == table && !sighting->ended_lsn)
			return sighting;
	}
	return NULL;
}

#endif
