#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "replication/slot.h"

#include "server/compat.h"
#include "server/slot.h"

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
