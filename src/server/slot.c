/*
 * Works on the slots in shared memory, so that it needs no SQL and, for reading, no database.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "replication/logical.h"
#include "replication/slot.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "server/compat.h"
#include "server/slot.h"
#include "server/problem.h"

bool
slot_inspect(const char *name, SlotInfo *info)
{
	ReplicationSlot *slot;
	ReplicationSlot copy;

	if (max_replication_slots == 0)
		return false;
	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	if ((slot = SearchNamedReplicationSlot(name, false)))
	{
		SpinLockAcquire(&slot->mutex);
		copy = *slot;
		SpinLockRelease(&slot->mutex);
		info->database = copy.data.database;
		strlcpy(info->plugin, NameStr(copy.data.plugin), sizeof(info->plugin));
		info->active_pid = copy.active_pid;
		info->confirmed_lsn = copy.data.confirmed_flush;
		info->restart_lsn = copy.data.restart_lsn;
		info->temporary = copy.data.persistency != RS_PERSISTENT;
		info->failover = compat_slot_is_failover(&copy);
		info->synced = compat_slot_is_synced(&copy);
		info->invalidated = compat_slot_invalidation(&copy);
	}
	LWLockRelease(ReplicationSlotControlLock);
	return slot != NULL;
}

bool
slot_try_drop(const char *name)
{
	SlotInfo info;

	if (!slot_inspect(name, &info))
		return true;
	if (info.active_pid != 0)
		return false;
	ReplicationSlotDrop(name, true);
	return true;
}

/*
 * The server saves a slot when its restart_lsn moves. Marking it dirty has the next checkpoint save
 * a position that moved alone.
 */
void
slot_confirm_own(XLogRecPtr lsn)
{
	XLogRecPtr before = MyReplicationSlot->data.confirmed_flush;

	if (lsn >= before)
		LogicalConfirmReceivedLocation(lsn);
	if (lsn > before)
		ReplicationSlotMarkDirty();
}

void
slot_confirm(const char *name, XLogRecPtr lsn)
{
	SlotInfo info;

	if (!slot_inspect(name, &info) || info.database != MyDatabaseId || info.active_pid != 0 ||
		info.invalidated || info.confirmed_lsn >= lsn)
		return;
	compat_slot_acquire(name);
	slot_confirm_own(lsn);
	ReplicationSlotRelease();
}

static void
save_and_release(void)
{
	ReplicationSlotMarkDirty();
	ReplicationSlotSave();
	ReplicationSlotRelease();
}

/* ReplicationSlotAlter() would wait for another reader, where a shutdown cannot reach it. */
void
slot_enable_failover(const char *name)
{
	compat_slot_acquire(name);
	SpinLockAcquire(&MyReplicationSlot->mutex);
	compat_slot_set_failover(MyReplicationSlot);
	SpinLockRelease(&MyReplicationSlot->mutex);
	save_and_release();
}

/* Nothing else in a slot depends on its plugin. A standby's copy is changed in just this way. */
void
slot_change_plugin(const char *name, const char *plugin)
{
	NameData plugin_name;

	namestrcpy(&plugin_name, plugin);
	compat_slot_acquire(name);
	SpinLockAcquire(&MyReplicationSlot->mutex);
	MyReplicationSlot->data.plugin = plugin_name;
	SpinLockRelease(&MyReplicationSlot->mutex);
	save_and_release();
}

char *
slot_plugins_with(const char *plugin)
{
	const char *allowed = GetConfigOption(SLOT_PLUGIN_SETTING, true, false);

	if (!allowed)
		return NULL;
	return allowed[0] ? psprintf("%s, %s", allowed, plugin) : pstrdup(plugin);
}

/* Loading the library is the only test that follows dynamic_library_path and finds a bad build. */
void
slot_require_wal2json(const char *remark)
{
	MemoryContext context = CurrentMemoryContext;

	PG_TRY();
	{
		load_external_function("wal2json", "_PG_output_plugin_init", true, NULL);
	}
	PG_CATCH();
	{
		const char *failure;

		MemoryContextSwitchTo(context);
		failure = CopyErrorData()->message;
		FlushErrorState();
		problem_raise_hint(PROBLEM(WAL2JSON_MISSING, failure),
						   "apt install postgresql-" PG_MAJORVERSION "-wal2json%s", remark);
	}
	PG_END_TRY();
}

void
slot_allow_plugin(const char *plugin)
{
	const char *plugins = slot_plugins_with(plugin);

	if (plugins)
		SetConfigOption(SLOT_PLUGIN_SETTING, plugins, PGC_SUSET, PGC_S_OVERRIDE);
}

char *
slot_default_name(const char *database)
{
	char *plain = psprintf("pglsn_kafka_%s", database);
	char *name = pstrdup(plain);
	SlotInfo other;

	for (char *c = name; *c; c++)
	{
		*c = (char) pg_ascii_tolower((unsigned char) *c);
		if (!(*c >= 'a' && *c <= 'z') && !(*c >= '0' && *c <= '9'))
			*c = '_';
	}

	/* "Shop" and "shop" must differ even while neither has its slot. */
	if (strcmp(name, plain) != 0 || strlen(name) >= NAMEDATALEN)
		name = psprintf("%.52s_%08x", name,
						hash_bytes((const unsigned char *) database, (int) strlen(database)));
	if (slot_inspect(name, &other) && other.database != MyDatabaseId)
		name = psprintf("%.52s_%u", name, MyDatabaseId);
	return name;
}

char *
slot_bootstrap_name(int pid)
{
	return psprintf(SLOT_BOOTSTRAP_PREFIX "%d", pid);
}

int
slot_count_free(void)
{
	int count = 0;

	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	for (int i = 0; i < max_replication_slots; i++)
		count += !ReplicationSlotCtl->replication_slots[i].in_use;
	LWLockRelease(ReplicationSlotControlLock);
	return count;
}
