#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "retention/launch.h"
#include "server/shared.h"
#include "server/workers.h"
#include "settings/settings.h"

#define RESTART_MS 1000

/* For the shared entry with the same index. */
static struct
{
	BackgroundWorkerHandle *handle;
	Instant earliest;
} children[SHARED_MAX_RELAYS];

/* Background workers that would be left if every relay ran, with its decoder. */
static int
count_spare_workers(void)
{
	const char *native = settings_decoder_name(DECODER_NATIVE);
	int spare = max_worker_processes - workers_count_others() - 1 - (settings_http_port != 0);

	shared_lock(LW_SHARED);
	for (int i = 0; i < shared->capacity; i++)
		if (shared->relays[i].in_use)
			spare -= 1 + (strcmp(shared->relays[i].status.decoder, native) == 0);
	shared_unlock();
	return spare;
}

static bool
start(int index, const RelayStatus *status)
{
	BackgroundWorker worker = workers_describe("retention");

	snprintf(worker.bgw_name, BGW_MAXLEN, EXTENSION_NAME " retention for %s", status->database);
	worker.bgw_main_arg = ObjectIdGetDatum(status->database_oid);
	children[index].earliest = clock_after(clock_now(), RESTART_MS);
	return (children[index].handle = workers_start(&worker)) != NULL;
}

void
retention_launch_tend(void)
{
	bool counted = false;
	int spare = 0;

	for (int i = 0; i < shared->capacity; i++)
	{
		SharedRelay *entry = &shared->relays[i];
		bool wanted, running, lacking;

		(void) workers_reap(&children[i].handle);
		shared_lock(LW_SHARED);
		wanted = entry->in_use && shared_wants_retention(&entry->status);
		running = children[i].handle || entry->control.retention_pid != 0;
		shared_unlock();
		if (wanted && !counted)
			spare = count_spare_workers();
		counted |= wanted;
		lacking = wanted && spare-- <= 0;

		/* It would leave by itself, but not in the middle of a slow statement. */
		if (children[i].handle && (!wanted || lacking))
			TerminateBackgroundWorker(children[i].handle);
		if (wanted && !lacking && !running)
			lacking = clock_now() < children[i].earliest ? entry->status.retention_lacks_worker
														 : !start(i, &entry->status);
		if (lacking == entry->status.retention_lacks_worker)
			continue;
		shared_lock(LW_EXCLUSIVE);
		entry->status.retention_lacks_worker = lacking;
		shared_unlock();
	}
}
