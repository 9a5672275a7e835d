/*
 * Each function has one body for each range of versions. Where an older version lacks a feature,
 * the function answers as a newer one would with that feature unused.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "commands/event_trigger.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "replication/logical.h"
#include "replication/message.h"
#include "replication/walsender_private.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#if PG_VERSION_NUM >= 150000
#include "access/xlogrecovery.h"
#endif

#if PG_VERSION_NUM >= 160000
#include "utils/relfilenumbermap.h"
#else
#include "utils/relfilenodemap.h"
#endif

#include "server/compat.h"
#include "server/problem.h"

#if PG_VERSION_NUM >= 150000
static shmem_request_hook_type previous_request_hook;
static void (*own_request)(void);

static void
request_hook(void)
{
	if (previous_request_hook)
		previous_request_hook();
	own_request();
}
#endif

void
compat_request_shmem(void (*request)(void))
{
#if PG_VERSION_NUM >= 150000
	own_request = request;
	previous_request_hook = shmem_request_hook;
	shmem_request_hook = request_hook;
#else
	request();
#endif
}

void
compat_reserve_guc_prefix(const char *prefix)
{
#if PG_VERSION_NUM >= 150000
	MarkGUCPrefixReserved(prefix);
#else
	EmitWarningsOnPlaceholders(prefix);
#endif
}

void *
compat_setting_alloc(size_t size)
{
#if PG_VERSION_NUM >= 160000
	return guc_malloc(LOG, size);
#else
	return malloc(size);
#endif
}

void
compat_materialize(FunctionCallInfo fcinfo)
{
#if PG_VERSION_NUM >= 150000
	InitMaterializedSRF(fcinfo, 0);
#else
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	MemoryContext caller;

	if (!result || !IsA(result, ReturnSetInfo) || !(result->allowedModes & SFRM_Materialize))
		PROBLEM_RAISE(SET_NOT_ACCEPTED);
	caller = MemoryContextSwitchTo(result->econtext->ecxt_per_query_memory);
	get_call_result_type(fcinfo, NULL, &result->setDesc);
	result->setResult = tuplestore_begin_heap(true, false, work_mem);
	result->returnMode = SFRM_Materialize;
	MemoryContextSwitchTo(caller);
#endif
}

WaitEventSet *
compat_wait_event_set(int size)
{
#if PG_VERSION_NUM >= 170000
	return CreateWaitEventSet(NULL, size);
#else
	return CreateWaitEventSet(TopMemoryContext, size);
#endif
}

XLogRecPtr
compat_wal_end(void)
{
	if (RecoveryInProgress())
		return GetXLogReplayRecPtr(NULL);
#if PG_VERSION_NUM >= 150000
	return GetFlushRecPtr(NULL);
#else
	return GetFlushRecPtr();
#endif
}

TimeLineID
compat_timeline(void)
{
#if PG_VERSION_NUM >= 150000
	return GetWALInsertionTimeLine();
#else
	(void) RecoveryInProgress(); /* sets ThisTimeLineID */
	return ThisTimeLineID;
#endif
}

XLogRecPtr
compat_log_message(const char *prefix, const char *data, size_t size, bool transactional)
{
#if PG_VERSION_NUM >= 170000
	return LogLogicalMessage(prefix, data, size, transactional, false);
#else
	return LogLogicalMessage(prefix, data, size, transactional);
#endif
}

bool
compat_slot_is_failover(const ReplicationSlot *slot)
{
#if PG_VERSION_NUM >= 170000
	return slot->data.failover;
#else
	return false;
#endif
}

bool
compat_slot_is_synced(const ReplicationSlot *slot)
{
#if PG_VERSION_NUM >= 170000
	return slot->data.synced;
#else
	return false;
#endif
}

const char *
compat_slot_invalidation(const ReplicationSlot *slot)
{
	const char *wal_removed = "WAL that it needs was removed under max_slot_wal_keep_size";

#if PG_VERSION_NUM >= 180000
	if (slot->data.invalidated == RS_INVAL_IDLE_TIMEOUT)
		return "it was unused for longer than idle_replication_slot_timeout";
#endif
#if PG_VERSION_NUM >= 160000
	if (slot->data.invalidated == RS_INVAL_NONE)
		return NULL;
	return slot->data.invalidated == RS_INVAL_WAL_REMOVED
			   ? wal_removed
			   : "it conflicted with recovery while this server was a standby";
#else
	return XLogRecPtrIsInvalid(slot->data.invalidated_at) ? NULL : wal_removed;
#endif
}

bool
compat_standbys_have(XLogRecPtr lsn)
{
#if PG_VERSION_NUM >= 170000
	return StandbySlotsHaveCaughtup(lsn, DEBUG1);
#else
	return true;
#endif
}

void
compat_await_standbys(XLogRecPtr lsn, long milliseconds)
{
#if PG_VERSION_NUM >= 170000
	ConditionVariablePrepareToSleep(&WalSndCtl->wal_confirm_rcv_cv);
	if (!compat_standbys_have(lsn))
		WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds,
				  WAIT_EVENT_WAIT_FOR_STANDBY_CONFIRMATION);
	ConditionVariableCancelSleep();
#endif
}

void
compat_slot_acquire(const char *name)
{
#if PG_VERSION_NUM >= 180000
	ReplicationSlotAcquire(name, true, false);
#else
	ReplicationSlotAcquire(name, true);
#endif
}

void
compat_slot_set_failover(ReplicationSlot *slot)
{
#if PG_VERSION_NUM >= 170000
	slot->data.failover = true;
#endif
}

bool
compat_holds_lock(const LOCKTAG *tag, LOCKMODE mode)
{
#if PG_VERSION_NUM >= 170000
	return LockHeldByMe(tag, mode, false);
#else
	return LockHeldByMe(tag, mode);
#endif
}

shm_mq_result
compat_queue_send(shm_mq_handle *queue, Bytes message)
{
#if PG_VERSION_NUM >= 150000
	return shm_mq_send(queue, message.length, message.data, true, true);
#else
	return shm_mq_send(queue, message.length, message.data, true);
#endif
}

bool
compat_event_triggers_fire(void)
{
#if PG_VERSION_NUM >= 170000
	return IsUnderPostmaster && event_triggers;
#else
	return IsUnderPostmaster;
#endif
}

bool
compat_sets_expression(const AlterTableCmd *command)
{
#if PG_VERSION_NUM >= 170000
	return command->subtype == AT_SetExpression;
#else
	return false;
#endif
}

bool
compat_is_virtual(const FormData_pg_attribute *column)
{
#if PG_VERSION_NUM >= 180000
	return column->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL;
#else
	return false;
#endif
}

bool
compat_has_equal_nulls(const FormData_pg_index *index)
{
#if PG_VERSION_NUM >= 150000
	return index->indnullsnotdistinct;
#else
	return false;
#endif
}

int
compat_idle_slot_timeout(void)
{
#if PG_VERSION_NUM >= 180000
	return idle_replication_slot_timeout_secs;
#else
	return 0;
#endif
}

void
compat_slot_keep_alive(const char *name)
{
#if PG_VERSION_NUM >= 180000
	TimestampTz now = GetCurrentTimestamp();
	ReplicationSlot *slot;

	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	if ((slot = SearchNamedReplicationSlot(name, false)))
	{
		SpinLockAcquire(&slot->mutex);
		if (slot->active_pid == 0)
			ReplicationSlotSetInactiveSince(slot, now, false);
		SpinLockRelease(&slot->mutex);
	}
	LWLockRelease(ReplicationSlotControlLock);
#endif
}

HeapTuple
compat_new_tuple(ReorderBufferChange *change)
{
#if PG_VERSION_NUM >= 170000
	return change->data.tp.newtuple;
#else
	return change->data.tp.newtuple ? &change->data.tp.newtuple->tuple : NULL;
#endif
}

HeapTuple
compat_old_tuple(ReorderBufferChange *change)
{
#if PG_VERSION_NUM >= 170000
	return change->data.tp.oldtuple;
#else
	return change->data.tp.oldtuple ? &change->data.tp.oldtuple->tuple : NULL;
#endif
}

VirtualTransactionId *
compat_list_committing(int *count)
{
#if PG_VERSION_NUM >= 150000
	return GetVirtualXIDsDelayingChkpt(count, DELAY_CHKPT_START);
#else
	return GetVirtualXIDsDelayingChkpt(count);
#endif
}

bool
compat_any_is_committing(VirtualTransactionId *transactions, int count)
{
#if PG_VERSION_NUM >= 150000
	return HaveVirtualXIDsDelayingChkpt(transactions, count, DELAY_CHKPT_START);
#else
	return HaveVirtualXIDsDelayingChkpt(transactions, count);
#endif
}

TimestampTz
compat_commit_time(ReorderBufferTXN *transaction)
{
#if PG_VERSION_NUM >= 150000
	return transaction->xact_time.commit_time;
#else
	return transaction->commit_time;
#endif
}

void
compat_report_progress(LogicalDecodingContext *context, bool skipped)
{
#if PG_VERSION_NUM >= 150000
	OutputPluginUpdateProgress(context, skipped);
#else
	OutputPluginUpdateProgress(context);
#endif
}

Snapshot
compat_builder_snapshot(SnapBuild *builder)
{
#if PG_VERSION_NUM >= 160000
	return SnapBuildGetOrBuildSnapshot(builder);
#else
	return SnapBuildGetOrBuildSnapshot(builder, InvalidTransactionId);
#endif
}

RelationFile
compat_file_of_record(XLogReaderState *record)
{
#if PG_VERSION_NUM >= 160000
	RelFileLocator file;

	XLogRecGetBlockTag(record, 0, &file, NULL, NULL);
	return (RelationFile){file.spcOid, file.relNumber};
#else
	RelFileNode file;

	XLogRecGetBlockTag(record, 0, &file, NULL, NULL);
	return (RelationFile){file.spcNode, file.relNode};
#endif
}

RelationFile
compat_file_of_change(const ReorderBufferChange *change)
{
#if PG_VERSION_NUM >= 160000
	return (RelationFile){change->data.tp.rlocator.spcOid, change->data.tp.rlocator.relNumber};
#else
	return (RelationFile){change->data.tp.relnode.spcNode, change->data.tp.relnode.relNode};
#endif
}

Oid
compat_relation_of_file(RelationFile file)
{
#if PG_VERSION_NUM >= 160000
	return RelidByRelfilenumber(file.tablespace, file.number);
#else
	return RelidByRelfilenode(file.tablespace, file.number);
#endif
}
