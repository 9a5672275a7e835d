/*
 * The WAL filter: tells which records need not be queued, because the plugin would pass over them.
 *
 * The server asks as it asks about replication origins, which is after its own bookkeeping for the
 * record. So the slot holds WAL and catalog rows just as it would with no filter, and any later
 * reader, with any plugin or a wider interest, finds all that it needs.
 *
 * A change is dropped only if it is known to be unwanted by the catalog that its replay would see,
 * or if it is a DELETE and no table is captured. Everything else is kept:
 *
 * - The changes of a transaction that has changed the catalog, since that catalog is not known yet.
 * - What comes before the stream's start, where the catalog of the time may have been vacuumed.
 *
 * A row can take several records: TOAST chunks, a speculative insert and its confirmation. Replay
 * fails on a part of them, so all follow the first, even if the stream's start or the rename of a
 * schema lies between.
 */
#ifndef PGLSN_DECODER_FILTER_H
#define PGLSN_DECODER_FILTER_H

#include "replication/logical.h"

#include "decoder/relations.h"
#include "server/compat.h"

/* What a file of this database holds. */
typedef struct FileVerdict
{
	RelationFile file;
	Oid table; /* whose rows, or TOAST chunks; invalid if that is not known */
	bool unwanted;
	bool only_inserts; /* are wanted, if anything is */
} FileVerdict;

typedef struct Filter
{
	Relations *relations;
	MemoryContext context;
	HTAB *verdicts;
	const FileVerdict *last;
	uint64 generation; /* of the catalog that the verdicts are about */
} Filter;

extern void filter_init(Filter *filter, Relations *relations);

/* For the record that is being decoded. Needs to be outside a transaction. */
extern bool filter_drops(Filter *filter, LogicalDecodingContext *context);

#endif
