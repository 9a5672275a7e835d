/*
 * A WAL record names a file, not a table. The file is looked up once, in the catalog as of that
 * place in the WAL, and the verdict is cached until the catalog changes.
 */
#include "postgres.h"

#include "access/heapam_xlog.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"
#include "replication/snapbuild.h"
#include "utils/catcache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "decoder/filter.h"
#include "decoder/short_replay.h"
#include "server/wakeup.h"

/* Stands for the table of a row whose first records were kept. No table has this OID. */
#define HALF_KEPT ((Oid) 1)

/* A record's part in its row. */
typedef enum RowPart
{
	PART_NONE,
	PART_FIRST, /* more records of the row, or of its batch, follow */
	PART_WHOLE, /* the row itself, after any TOAST chunks */
	PART_DELETE,
	PART_CONFIRMATION, /* of a speculative insert */
	PART_RETRACTION	   /* likewise */
} RowPart;

void
filter_init(Filter *filter, Relations *relations)
{
	*filter = (Filter){.relations = relations,
					   .context = AllocSetContextCreate(CurrentMemoryContext, "pglsn_kafka filter",
														ALLOCSET_DEFAULT_SIZES)};
}

static RowPart
part_of(XLogReaderState *record)
{
	uint8 operation = XLogRecGetInfo(record) & XLOG_HEAP_OPMASK;
	const void *data = XLogRecGetData(record);

	if (XLogRecGetRmid(record) == RM_HEAP2_ID && operation == XLOG_HEAP2_MULTI_INSERT)
		return ((const xl_heap_multi_insert *) data)->flags & XLH_INSERT_LAST_IN_MULTI ? PART_WHOLE
																					   : PART_FIRST;
	if (XLogRecGetRmid(record) != RM_HEAP_ID)
		return PART_NONE;
	switch (operation)
	{
		case XLOG_HEAP_INSERT:
			return ((const xl_heap_insert *) data)->flags &
						   (XLH_INSERT_IS_SPECULATIVE | XLH_INSERT_ON_TOAST_RELATION)
					   ? PART_FIRST
					   : PART_WHOLE;
		case XLOG_HEAP_UPDATE:
		case XLOG_HEAP_HOT_UPDATE:
			return PART_WHOLE;
		case XLOG_HEAP_DELETE:
			return ((const xl_heap_delete *) data)->flags & XLH_DELETE_IS_SUPER ? PART_RETRACTION
																				: PART_DELETE;
		case XLOG_HEAP_CONFIRM:
			return PART_CONFIRMATION;
		default:
			return PART_NONE;
	}
}

/*
 * The reorder buffer's transaction with this xid, or NULL. The server exports no look-up. But any
 * function that takes an xid leaves what it found in a cache of one entry, which can be read.
 */
static ReorderBufferTXN *
find_transaction(ReorderBuffer *buffer, TransactionId xid)
{
	if (!TransactionIdIsValid(xid))
		return NULL;
	if (buffer->by_txn_last_xid != xid)
		(void) ReorderBufferXidHasCatalogChanges(buffer, xid);
	return buffer->by_txn_last_xid == xid ? buffer->by_txn_last_txn : NULL;
}

static bool
has_changed_catalog(const ReorderBufferTXN *transaction)
{
	return rbtxn_has_catalog_changes(transaction) ||
		   (transaction->toptxn && rbtxn_has_catalog_changes(transaction->toptxn));
}

static void
judge(Filter *filter, FileVerdict *verdict)
{
	Oid oid = compat_relation_of_file(verdict->file);
	Relation relation = OidIsValid(oid) ? RelationIdGetRelation(oid) : NULL;
	bool is_toast = relation && relation->rd_rel->relkind == RELKIND_TOASTVALUE;
	const WantedRelation *table;
	int32 column;

	if (is_toast)
	{
		Oid owner;

		/* Despite its name, this finds the table that any relation is a part of. */
		RelationClose(relation);
		relation = sequenceIsOwned(oid, DEPENDENCY_INTERNAL, &owner, &column)
					   ? RelationIdGetRelation(owner)
					   : NULL;
	}
	if (!relation)
		return;
	if (!IsCatalogRelation(relation) && (!is_toast || relation->rd_rel->reltoastrelid == oid))
	{
		verdict->table = RelationGetRelid(relation);
		table = relations_find(filter->relations, relation);
		if (table->wanted)
			wakeup_note_outbox(table->root);
		verdict->unwanted = !table->wanted;
		verdict->only_inserts = !table->wanted || !table->changes;
	}
	RelationClose(relation);
}

/*
 * Keeps the filter's look-ups and the replay's apart. A schema or a parent can be renamed while a
 * transaction has rows of its table waiting. The filter then sees the new name, and that
 * transaction's replay needs the old one, so neither may find the other's in the server's caches.
 */
static void
forget_names(void)
{
	CatalogCacheFlushCatalog(NamespaceRelationId);
	CatalogCacheFlushCatalog(RelationRelationId);
}

/* Judges a file by the catalog of all transactions that committed before this place in the WAL. */
static void
judge_in_history(Filter *filter, LogicalDecodingContext *context, FileVerdict *verdict)
{
	MemoryContext caller = CurrentMemoryContext;

	Assert(!IsTransactionState());
	SetupHistoricSnapshot(compat_builder_snapshot(context->snapshot_builder), NULL);
	StartTransactionCommand();
	forget_names();
	judge(filter, verdict);
	forget_names();
	TeardownHistoricSnapshot(false);
	AbortCurrentTransaction();
	MemoryContextSwitchTo(caller);

	/*
	 * forget_names() has raised the generation, but the catalog has not changed, so the verdicts
	 * stay.
	 */
	filter->generation = relations_generation();
}

static const FileVerdict *
find_verdict(Filter *filter, LogicalDecodingContext *context)
{
	RelationFile file = compat_file_of_record(context->reader);
	FileVerdict *verdict;
	bool found;

	if (filter->generation != relations_generation())
	{
		HASHCTL control = {.keysize = sizeof(RelationFile),
						   .entrysize = sizeof(FileVerdict),
						   .hcxt = filter->context};

		MemoryContextReset(filter->context);
		filter->verdicts = hash_create("pglsn_kafka verdicts", 32, &control,
									   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
		filter->last = NULL;
		filter->generation = relations_generation();
	}
	if (filter->last && memcmp(&filter->last->file, &file, sizeof(file)) == 0)
		return filter->last;
	verdict = hash_search(filter->verdicts, &file, HASH_ENTER, &found);
	if (!found)
	{
		*verdict = (FileVerdict){.file = file};
		judge_in_history(filter, context, verdict);
	}
	return filter->last = verdict;
}

static bool
is_past_start(LogicalDecodingContext *context)
{
	return SnapBuildCurrentState(context->snapshot_builder) == SNAPBUILD_CONSISTENT &&
		   !SnapBuildXactNeedsSkip(context->snapshot_builder, context->reader->ReadRecPtr);
}

/*
 * Whether to drop one record of a row. If more records of the row follow, its fate is noted in its
 * subtransaction's output_plugin_private: HALF_KEPT, or the OID of the table that it is dropped
 * from. So the note ends with the subtransaction if an error cuts the row short.
 */
static bool
drops_change(Filter *filter, LogicalDecodingContext *context, ReorderBufferTXN *transaction,
			 RowPart part)
{
	Oid begun = (Oid) (uintptr_t) transaction->output_plugin_private;
	bool can_judge = (part == PART_FIRST || part == PART_WHOLE) && is_past_start(context) &&
					 !has_changed_catalog(transaction);
	Oid dropped_from = InvalidOid;

	/* Replay ignores a retraction whose insert it has not seen. */
	if (begun != HALF_KEPT && part != PART_RETRACTION && (can_judge || OidIsValid(begun)))
	{
		const FileVerdict *verdict = find_verdict(filter, context);

		if (verdict->table == begun || (can_judge && verdict->unwanted))
			dropped_from = verdict->table;
	}
	begun = part != PART_FIRST ? InvalidOid : OidIsValid(dropped_from) ? dropped_from : HALF_KEPT;
	transaction->output_plugin_private = (void *) (uintptr_t) begun;
	return OidIsValid(dropped_from);
}

/*
 * The server's replay costs a transaction, so a commit is dropped too if it has no changes left, or
 * once the short replay has given them to the plugin.
 */
static bool
drops_commit(LogicalDecodingContext *context, ReorderBufferTXN *transaction)
{
	if ((XLogRecGetInfo(context->reader) & XLOG_XACT_OPMASK) != XLOG_XACT_COMMIT ||
		transaction->nsubtxns > 0 || has_changed_catalog(transaction))
		return false;
	return transaction->nentries == 0 || short_replay_try(context, transaction);
}

bool
filter_drops(Filter *filter, LogicalDecodingContext *context)
{
	XLogReaderState *record = context->reader;
	ReorderBufferTXN *transaction = find_transaction(context->reorder, XLogRecGetXid(record));
	RowPart part = part_of(record);

	if (part == PART_DELETE && !filter->relations->captured)
		return true;
	if (!transaction)
		return false;
	if (part == PART_DELETE)
		return is_past_start(context) && !has_changed_catalog(transaction) &&
			   find_verdict(filter, context)->only_inserts;
	if (XLogRecGetRmid(record) == RM_XACT_ID)
		return drops_commit(context, transaction);
	return part != PART_NONE && drops_change(filter, context, transaction, part);
}
