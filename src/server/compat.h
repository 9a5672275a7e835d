/*
 * The differences between PostgreSQL 14 to 18. No other file tests PG_VERSION_NUM.
 */
#ifndef PGLSN_COMPAT_H
#define PGLSN_COMPAT_H

#include "access/xlogreader.h"
#include "fmgr.h"
#include "replication/output_plugin.h"
#include "replication/slot.h"
#include "storage/latch.h"

#if PG_VERSION_NUM < 140000
#error "pglsn_kafka needs PostgreSQL 14 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

#define NORETURN __attribute__((noreturn))

#define HAVE_FAILOVER_SLOTS (PG_VERSION_NUM >= 170000)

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

/* Whether the server fires event triggers at all in this session. */
extern bool compat_event_triggers_fire(void);

extern bool compat_is_virtual(const FormData_pg_attribute *column);

/* idle_replication_slot_timeout in seconds, or 0; and the way to start that time anew. */
extern int compat_idle_slot_timeout(void);
extern void compat_slot_keep_alive(const char *name);

extern HeapTuple compat_inserted_tuple(ReorderBufferChange *change);
extern TimestampTz compat_commit_time(ReorderBufferTXN *transaction);
extern void compat_report_progress(struct LogicalDecodingContext *context, bool skipped);

#endif
