/*
 * The WAL filter: tells which records need not be queued, because the plugin would pass over them.
 *
 * Logical decoding copies every change of every table into memory, or to disk, until its
 * transaction commits, and only then asks the plugin. In a busy database with one small outbox,
 * nearly all of that work is wasted. The filter drops such changes before they are queued.
 *
 * The server asks the filter through the callback for replication origins, after its own
 * bookkeeping for the record. So the slot holds WAL and catalog rows just as it would with no
 * filter. A later reading of the same WAL, with any plugin or for more tables, finds all that it
 * needs.
 *
 * Invariant: a change is dropped only if it is known to be unwanted by the catalog that its replay
 * would see, or if it is a DELETE and no table is captured. Everything else is kept, and left to
 * the plugin:
 *
 * - The changes of a transaction that has changed the catalog, since that catalog is not known yet.
 * - What comes before the stream's start, where the catalog of the time may have been vacuumed.
 *
 * For example, only "outbox" is relayed. Transaction 1 inserts into "orders" and "outbox": the
 * first insert is dropped, and the second kept. Transaction 2 renames "staging" to "outbox" and
 * then inserts into it. The committed catalog still calls that table "staging", but transaction 2
 * has changed the catalog, so its insert is kept.
 *
 * A row can take several records: TOAST chunks, or a speculative insert and its confirmation.
 * Replay fails if it gets only some of them. So all of a row's records share the fate of the first,
 * even if the stream's start or the rename of a schema lies between them.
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
	Oid table; /* whose rows or TOAST chunks it holds; invalid if that is not known */
	bool unwanted;
	bool only_inserts; /* the table is not captured, so no delete of it is wanted */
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

/*
 * Whether to drop the record that is being decoded. At a commit it may first give the plugin the
 * transaction; see decoder/short_replay.h. Call it outside a transaction.
 */
extern bool filter_drops(Filter *filter, LogicalDecodingContext *context);

#endif
