/*
 * The differences between PostgreSQL 14 to 18. No other file tests PG_VERSION_NUM.
 */
#ifndef PGLSN_SERVER_COMPAT_H
#define PGLSN_SERVER_COMPAT_H

#include "access/xlogreader.h"
#include "catalog/pg_index.h"
#include "fmgr.h"
#include "replication/output_plugin.h"
#include "replication/slot.h"
#include "replication/snapbuild.h"
#include "storage/latch.h"
#include "storage/lock.h"
#include "storage/shm_mq.h"

#include "common/bytes.h"

#if PG_VERSION_NUM < 140000
#error "pglsn_kafka needs PostgreSQL 14 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

#define NORETURN __attribute__((noreturn))

#define HAVE_FAILOVER_SLOTS (PG_VERSION_NUM >= 170000)

/* Those of a LogicalOutputPluginWriterUpdateProgress. */
#if PG_VERSION_NUM >= 150000
#define COMPAT_PROGRESS_PARAMETERS                                                                 \
	struct LogicalDecodingContext *context, XLogRecPtr lsn, TransactionId xid, bool skipped
#else
#define COMPAT_PROGRESS_PARAMETERS                                                                 \
	struct LogicalDecodingContext *context, XLogRecPtr lsn, TransactionId xid
#endif

/* Those of a memory context's alloc method. */
#if PG_VERSION_NUM >= 170000
#define COMPAT_ALLOC_PARAMETERS MemoryContext context, Size size, int flags
#define COMPAT_ALLOC_ARGUMENTS context, size, flags
#else
#define COMPAT_ALLOC_PARAMETERS MemoryContext context, Size size
#define COMPAT_ALLOC_ARGUMENTS context, size
#endif

#if PG_VERSION_NUM < 170000
#define WAIT_EVENT_QUEUE_SEND WAIT_EVENT_MQ_SEND
#else
#define WAIT_EVENT_QUEUE_SEND WAIT_EVENT_MESSAGE_QUEUE_SEND
#endif

/* Calls `request` at the moment when this version lets a library ask for shared memory. */
extern void compat_request_shmem(void (*request)(void));

extern void compat_reserve_guc_prefix(const char *prefix);

/* Memory for a setting's extra data, or NULL. */
extern void *compat_setting_alloc(size_t size);

/* Prepares a set-returning function to fill its ReturnSetInfo's setResult and setDesc. */
extern void compat_materialize(FunctionCallInfo fcinfo);

extern WaitEventSet *compat_wait_event_set(int size);

/* The end of flushed WAL, or of replayed WAL on a standby. */
extern XLogRecPtr compat_wal_end(void);
extern TimeLineID compat_timeline(void);
extern XLogRecPtr compat_log_message(const char *prefix, const char *data, size_t size,
									 bool transactional);

extern bool compat_slot_is_failover(const ReplicationSlot *slot);
extern bool compat_slot_is_synced(const ReplicationSlot *slot);
extern const char *compat_slot_invalidation(const ReplicationSlot *slot);

/* Whether every standby in synchronized_standby_slots has this WAL. */
extern bool compat_standbys_have(XLogRecPtr lsn);

/* Sleeps until they may have it, the latch is set or the time is up. */
extern void compat_await_standbys(XLogRecPtr lsn, long milliseconds);

/* Makes it MyReplicationSlot, or raises an error if it is in use. */
extern void compat_slot_acquire(const char *name);
extern void compat_slot_set_failover(ReplicationSlot *slot);

/* Whether this process holds the lock in exactly that mode. */
extern bool compat_holds_lock(const LOCKTAG *tag, LOCKMODE mode);

/* The transactions that may have written their commit record, and not yet been marked committed. */
extern VirtualTransactionId *compat_list_committing(int *count);
extern bool compat_any_is_committing(VirtualTransactionId *transactions, int count);

/* Does not wait. After SHM_MQ_WOULD_BLOCK, call it again with the same message. */
extern shm_mq_result compat_queue_send(shm_mq_handle *queue, Bytes message);

/* Whether the server fires event triggers at all in this session. */
extern bool compat_event_triggers_fire(void);

extern bool compat_is_virtual(const FormData_pg_attribute *column);

/* Whether it is ALTER COLUMN ... SET EXPRESSION. */
extern bool compat_sets_expression(const AlterTableCmd *command);

/* Whether a unique index was made with NULLS NOT DISTINCT. */
extern bool compat_has_equal_nulls(const FormData_pg_index *index);

/* idle_replication_slot_timeout in seconds, or 0; and the way to start that time anew. */
extern int compat_idle_slot_timeout(void);
extern void compat_slot_keep_alive(const char *name);

extern HeapTuple compat_new_tuple(ReorderBufferChange *change);
extern HeapTuple compat_old_tuple(ReorderBufferChange *change);
extern TimestampTz compat_commit_time(ReorderBufferTXN *transaction);
extern void compat_report_progress(struct LogicalDecodingContext *context, bool skipped);

/* The catalog as the transactions that have been decoded so far left it. */
extern Snapshot compat_builder_snapshot(struct SnapBuild *builder);

/* Where in this database a relation is stored. */
typedef struct RelationFile
{
	Oid tablespace;
	Oid number;
} RelationFile;

extern RelationFile compat_file_of_record(XLogReaderState *record);
extern RelationFile compat_file_of_change(const ReorderBufferChange *change);
extern Oid compat_relation_of_file(RelationFile file);

#endif
