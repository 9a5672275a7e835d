/*
 * What the launcher and the relay, which both start workers, and the workers themselves have in
 * common.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "common/version.h"
#include "server/workers.h"

BackgroundWorker
workers_describe(const char *role)
{
	BackgroundWorker worker = {.bgw_flags =
								   BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
							   .bgw_start_time = BgWorkerStart_ConsistentState,
							   .bgw_restart_time = BGW_NEVER_RESTART,
							   .bgw_library_name = EXTENSION_NAME};

	snprintf(worker.bgw_type, BGW_MAXLEN, EXTENSION_NAME " %s", role);
	snprintf(worker.bgw_name, BGW_MAXLEN, EXTENSION_NAME " %s", role);
	snprintf(worker.bgw_function_name, BGW_MAXLEN, EXTENSION_NAME "_%s_main", role);
	return worker;
}

BackgroundWorkerHandle *
workers_start(BackgroundWorker *worker)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	BackgroundWorkerHandle *handle = NULL;

	worker->bgw_notify_pid = MyProcPid;
	RegisterDynamicBackgroundWorker(worker, &handle);
	MemoryContextSwitchTo(caller);
	return handle;
}

bool
workers_reap(BackgroundWorkerHandle **handle)
{
	pid_t pid;

	if (!*handle || GetBackgroundWorkerPid(*handle, &pid) != BGWH_STOPPED)
		return false;
	pfree(*handle);
	*handle = NULL;
	return true;
}

void
workers_pin_settings(const char *synchronous_commit)
{
	const char *const pinned[][2] = {
		{"search_path", "pg_catalog, pg_temp"},
		{"synchronous_commit", synchronous_commit},
		{"lock_timeout", "1s"},
		{"default_transaction_isolation", "read committed"},
		{"default_transaction_read_only", "off"},
		{"jit", "off"},
	};

	for (size_t i = 0; i < lengthof(pinned); i++)
		SetConfigOption(pinned[i][0], pinned[i][1], PGC_SUSET, PGC_S_OVERRIDE);
	if (GetConfigOption("transaction_timeout", true, false))
		SetConfigOption("transaction_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);
}

/* pg_stat_activity would miss the workers that connect to no database. */
int
workers_count_others(void)
{
	int count = 0;

	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		int pid = ProcGlobal->allProcs[i].pid;
		const char *type = pid != 0 ? GetBackgroundWorkerTypeByPid(pid) : NULL;

		if (type && !strstr(type, EXTENSION_NAME) && strcmp(type, "parallel worker") != 0)
			count++;
	}
	return count;
}

void
workers_nap(long milliseconds)
{
	WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds,
			  PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

bool
workers_heed_reload(void)
{
	if (!ConfigReloadPending)
		return false;
	ConfigReloadPending = false;
	ProcessConfigFile(PGC_SIGHUP);
	return true;
}
