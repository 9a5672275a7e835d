/*
 * Sets up the shared memory when the server starts. Its size is fixed by max_worker_processes,
 * since each relay is a background worker.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/shmem.h"

#include "server/compat.h"
#include "server/problem.h"
#include "server/shared.h"

const int64 shared_latency_bounds[SHARED_LATENCY_BOUNDS] = {
	1000,	2500,	5000,	 10000,	  25000,   50000,	 100000,
	250000, 500000, 1000000, 2500000, 5000000, 30000000, 300000000};

SharedState *shared;

static shmem_startup_hook_type previous_startup_hook;

static int
capacity(void)
{
	return Min(max_worker_processes, SHARED_MAX_RELAYS);
}

static Size
shared_size(void)
{
	return offsetof(SharedState, relays) + sizeof(SharedRelay) * capacity();
}

static void
request(void)
{
	RequestAddinShmemSpace(shared_size());
	RequestNamedLWLockTranche(EXTENSION_NAME, 1);
}

static void
startup(void)
{
	bool found;

	if (previous_startup_hook)
		previous_startup_hook();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	shared = ShmemInitStruct(EXTENSION_NAME, shared_size(), &found);
	if (!found)
	{
		memset(shared, 0, shared_size());
		shared->lock = &GetNamedLWLockTranche(EXTENSION_NAME)->lock;
		shared->capacity = capacity();
		for (int i = 0; i < SHARED_MAX_RELAYS; i++)
		{
			pg_atomic_init_u32(&shared->decoders[i].sleep, 0);
			pg_atomic_init_u32(&shared->decoders[i].pings, 0);
		}
	}
	LWLockRelease(AddinShmemInitLock);
}

void
shared_install_hooks(void)
{
	compat_request_shmem(request);
	previous_startup_hook = shmem_startup_hook;
	shmem_startup_hook = startup;
}

void
shared_require(void)
{
	if (!shared)
		PROBLEM_RAISE(NOT_PRELOADED);
}

void
shared_lock(LWLockMode mode)
{
	Assert(!LWLockHeldByMe(shared->lock));
	LWLockAcquire(shared->lock, mode);
}

void
shared_unlock(void)
{
	LWLockRelease(shared->lock);
}

SharedRelay *
shared_find(Oid database)
{
	Assert(LWLockHeldByMe(shared->lock));
	for (int i = 0; i < shared->capacity; i++)
		if (shared->relays[i].in_use && shared->relays[i].status.database_oid == database)
			return &shared->relays[i];
	return NULL;
}

RelayControl
shared_own_control(void)
{
	RelayControl control = {0};
	const SharedRelay *relay;

	if (!shared)
		return control;
	shared_lock(LW_SHARED);
	if ((relay = shared_find(MyDatabaseId)))
		control = relay->control;
	shared_unlock();
	return control;
}

char *
shared_copy_error(const char *error)
{
	char *copy = palloc(SHARED_ERROR_SIZE);

	shared_lock(LW_SHARED);
	strlcpy(copy, error, SHARED_ERROR_SIZE);
	shared_unlock();
	return copy;
}

RetentionStatus *
shared_find_retention(RelayStatus *status, Oid source)
{
	for (int i = 0; i < status->retention_count; i++)
		if (status->retentions[i].source == source)
			return &status->retentions[i];
	return NULL;
}

bool
shared_wants_retention(const RelayStatus *status)
{
	if (status->pid == 0 || (status->state != RELAY_STREAMING && status->state != RELAY_RETRYING))
		return false;
	for (int i = 0; i < status->retention_count; i++)
		if (status->retentions[i].approved)
			return true;
	return false;
}

static int
by_database(const ListCell *a, const ListCell *b)
{
	return strcmp(((RelayStatus *) lfirst(a))->database, ((RelayStatus *) lfirst(b))->database);
}

List *
shared_snapshot(void)
{
	List *copies = NIL;
	RelayStatus *copy = NULL;

	for (int i = 0; i < shared->capacity; i++)
	{
		bool in_use;

		if (!copy)
			copy = palloc(sizeof(RelayStatus));
		shared_lock(LW_SHARED);
		if ((in_use = shared->relays[i].in_use))
			*copy = shared->relays[i].status;
		shared_unlock();
		if (in_use)
		{
			copies = lappend(copies, copy);
			copy = NULL;
		}
	}
	list_sort(copies, by_database);
	return copies;
}

RelayStatus *
shared_own_status(void)
{
	foreach_ptr(RelayStatus, status, shared ? shared_snapshot() : NIL)
		if (status->database_oid == MyDatabaseId)
			return status;
	return NULL;
}

void
shared_wake(int pid)
{
	PGPROC *process = BackendPidGetProc(pid);

	Assert(!LWLockHeldByMe(shared->lock));
	if (process)
		SetLatch(&process->procLatch);
}

const char *
shared_state_name(RelayState state)
{
	static const char *const names[] = {
		[RELAY_STARTING] = "starting", [RELAY_STREAMING] = "streaming",
		[RELAY_RETRYING] = "retrying", [RELAY_BLOCKED] = "blocked",
		[RELAY_PAUSED] = "paused",	   [RELAY_WAITING] = "waiting",
	};

	return names[state];
}
