#include "postgres.h"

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
