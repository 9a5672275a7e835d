/*
 * Picks a place in the WAL after every commit so far, and waits until the relay has confirmed it.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/memutils.h"

#include "api/flush.h"
#include "server/compat.h"
#include "server/requests.h"
#include "server/slot.h"
#include "settings/settings.h"
#include "store/queued_events.h"
#include "store/schema_version.h"
#include "store/snapshot_jobs.h"

/*
 * Writes a message to the WAL, and returns its end: a place after every commit so far, asynchronous
 * ones too.
 */
static XLogRecPtr
own_horizon(void)
{
	XLogRecPtr end = compat_log_message(EXTENSION_NAME, "flush", strlen("flush"), false);

	XLogFlush(end);
	return end;
}

static bool
has_settings(const RelaySummary *summary, uint64 ticket)
{
	return summary->control.synced >= ticket && !request_pending(&summary->control.restart);
}

static XLogRecPtr
slot_position(const RelaySummary *summary, bool is_remote)
{
	SlotInfo slot;

	if (is_remote)
		return summary->remote.confirmed_lsn;
	return slot_inspect(summary->slot, &slot) ? slot.confirmed_lsn : InvalidXLogRecPtr;
}

static bool
await_queue(const char *batches, Instant deadline)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "flush", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool remain;

	while ((remain = queued_events_remain(batches)) && requests_pause(deadline))
		MemoryContextReset(scratch);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return !remain;
}

bool
flush_await(Instant deadline)
{
	uint64 ticket = requests_sync_settings(deadline);
	const RelaySettings *settings = settings_for_database();
	bool is_remote = settings->remote[0] != '\0';
	const char *batches;
	RelayControl *control;
	XLogRecPtr target;
	RelaySummary summary;

	requests_read_or_fail(&summary);

	/* A relay that is not paused updates an older schema by itself. */
	while (settings->enabled && !schema_version_is_current())
		if (!requests_pause(deadline))
			return false;
	schema_version_require();
	batches = queued_events_list_batches();

	/* A relay with outdated settings might answer for other tables, or for another server. */
	while (is_remote && !(requests_read(&summary) && has_settings(&summary, ticket)))
		if (!requests_pause(deadline))
			return false;
	if (!(target = is_remote ? requests_remote_horizon(deadline) : own_horizon()))
		return false;
	control = requests_begin();
	control->flush_lsn = Max(control->flush_lsn, target);
	requests_end();
	do
	{
		if (requests_read(&summary) && has_settings(&summary, ticket) &&
			summary.confirmed_lsn >= target && slot_position(&summary, is_remote) >= target)
			return await_queue(batches, deadline);
	} while (requests_pause(deadline));
	return false;
}

bool
flush_await_retries(Instant deadline)
{
	if (!flush_await(deadline))
		return false;
	while (snapshot_jobs_have_retry())
		if (!requests_pause(deadline))
			return false;
	return true;
}
