/*
 * What is done alike for every upstream, in terms of its operations.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "storage/latch.h"
#include "storage/procarray.h"

#include "server/timelines.h"
#include "upstream/upstream.h"
#include "worker/report.h"
#include "worker/worker.h"
#include "server/problem.h"

#define RELEASE_TIMEOUT_MS 1500
#define LONGEST_RELEASE_NAP_MS 20
#define NUDGE_MS 100

uint32
upstream_history_of(const Upstream *upstream, XLogRecPtr commit_lsn)
{
	return timelines_history_name(upstream->system_identifier,
								  tliOfPointInHistory(commit_lsn, upstream->timelines),
								  upstream->rewinds);
}

void
upstream_require_plugin(const char *name, const SlotInfo *slot, DecoderKind other,
						DecoderKind advised)
{
	if (strcmp(slot->plugin, settings_plugin_name(DECODER_WAL2JSON)) != 0 &&
		strcmp(slot->plugin, settings_plugin_name(other)) != 0)
		problem_raise_hint(PROBLEM(SLOT_OF_OTHER_PLUGIN, name, slot->plugin),
						   "Run SELECT pg_copy_logical_replication_slot('%s', 'new_slot', false, "
						   "'%s') and set pglsn_kafka.slot = 'new_slot'.",
						   name, settings_plugin_name(advised));
}

void
upstream_await_release(Upstream *upstream, const char *name)
{
	Instant deadline = clock_after(clock_now(), RELEASE_TIMEOUT_MS);
	SlotInfo slot;

	for (int nap = 2; UPSTREAM_ASK(upstream, find_slot, name, &slot) && slot.active_pid != 0;
		 nap = Min(nap + 1, LONGEST_RELEASE_NAP_MS))
	{
		if (clock_now() >= deadline)
			PROBLEM_RAISE(SLOT_IN_USE, name, slot.active_pid, upstream->of_server);
		worker_sleep(nap);
	}
}

void
upstream_idle_making_slot(void)
{
	TransactionId oldest = GetOldestTransactionIdConsideredRunning();
	static int waits;

	worker_idle();
	if (++waits % 5 == 0)
		report_state(RELAY_STARTING,
					 psprintf("making the slot, which waits for every open transaction that has "
							  "written to end; the oldest in view is transaction %u. See "
							  "pg_stat_activity and pg_prepared_xacts.",
							  oldest));
}

void
upstream_await_news(Stream *stream)
{
	pgsocket socket = stream_channel(stream)->socket;

	if (WaitLatchOrSocket(MyLatch,
						  WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH |
							  (socket == PGINVALID_SOCKET ? 0 : WL_SOCKET_READABLE),
						  socket, NUDGE_MS, PG_WAIT_EXTENSION) &
		WL_TIMEOUT)
		stream_confirm(stream, InvalidXLogRecPtr);
	ResetLatch(MyLatch);
}
