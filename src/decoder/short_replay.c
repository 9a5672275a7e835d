/*
 * Walks a transaction's queue twice: to see that every change can be given to the plugin, and then
 * to give it. The server frees the queue when it drops the commit.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "replication/origin.h"

#include "decoder/plugin.h"
#include "decoder/short_replay.h"

static WantedRelation *
table_of(Relations *relations, ReorderBufferChange *change)
{
	return relations_find_file(relations, compat_file_of_change(change));
}

/* False if only the server can replay the change. */
static bool
is_plain_change(Relations *relations, ReorderBufferChange *change)
{
	WantedRelation *table;

	switch (change->action)
	{
		case REORDER_BUFFER_CHANGE_MESSAGE:
			return true;
		case REORDER_BUFFER_CHANGE_INSERT:
			if (!compat_new_tuple(change) || HeapTupleHasExternal(compat_new_tuple(change)))
				return false;
			break;
		case REORDER_BUFFER_CHANGE_UPDATE:
		case REORDER_BUFFER_CHANGE_DELETE:
			break;
		default:
			return false;
	}
	table = relations_are_current(relations) ? table_of(relations, change) : NULL;
	return table && !table->needs_catalog;
}

static bool
is_plain(Relations *relations, ReorderBufferTXN *transaction)
{
	dlist_iter each;

	if (transaction->nsubtxns > 0 || rbtxn_has_catalog_changes(transaction) ||
		rbtxn_is_serialized(transaction) || !transaction->base_snapshot)
		return false;
	dlist_foreach(each, &transaction->changes)
		if (!is_plain_change(relations, dlist_container(ReorderBufferChange, node, each.cur)))
			return false;
	return true;
}

bool
short_replay_try(LogicalDecodingContext *context, ReorderBufferTXN *transaction)
{
	XLogReaderState *record = context->reader;
	Relations *relations = plugin_relations(context);
	xl_xact_parsed_commit commit;
	dlist_iter each;

	ParseCommitRecord(XLogRecGetInfo(record), (xl_xact_commit *) XLogRecGetData(record), &commit);
	if ((commit.xinfo &
		 (XACT_XINFO_HAS_SUBXACTS | XACT_XINFO_HAS_INVALS | XACT_XINFO_HAS_ORIGIN)) ||
		XLogRecGetOrigin(record) != InvalidRepOriginId || !is_plain(relations, transaction))
		return false;

	/*
	 * Printing a large value starts a transaction, which can bring invalidations. Those are for DDL
	 * that commits later in the WAL, so the tables that is_plain() found stay right for this walk.
	 */
	plugin_begin(context, (CommitMark){record->ReadRecPtr, commit.xact_time, transaction->xid});
	dlist_foreach(each, &transaction->changes)
	{
		ReorderBufferChange *change = dlist_container(ReorderBufferChange, node, each.cur);

		CHECK_FOR_INTERRUPTS();
		if (change->action == REORDER_BUFFER_CHANGE_MESSAGE)
			plugin_put_message(context, change->lsn, change->data.msg.prefix,
							   (Bytes){change->data.msg.message, change->data.msg.message_size});
		else
			plugin_put_change(context, table_of(relations, change), change);
	}
	plugin_put_commit(context, record->EndRecPtr);

	/* For pg_stat_replication_slots, as the server counts a transaction that it has replayed. */
	context->reorder->totalTxns++;
	context->reorder->totalBytes += transaction->total_size;
	return true;
}
