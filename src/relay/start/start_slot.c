#include "postgres.h"

#include "common/clock.h"
#include "upstream/local/channels.h"
#include "worker/report.h"
#include "relay/start/start_slot.h"
#include "upstream/upstream.h"
#include "worker/worker.h"

#define RELEASE_TIMEOUT_MS 1500

void
start_slot_raise_gap(StartGap gap, const char *name, const SlotInfo *slot, XLogRecPtr reached)
{
	if (gap == START_GAP_SLOT_MISSING)
		report_raise_gap(psprintf(
			"slot \"%s\" does not exist: it was dropped, or did not survive a failover", name));
	if (gap == START_GAP_SLOT_INVALIDATED)
		report_raise_gap(psprintf("slot \"%s\" was invalidated: %s", name, slot->invalidated));
	Assert(gap == START_GAP_SLOT_AHEAD);
	report_raise_gap(
		psprintf("slot \"%s\" was recreated or advanced: it is at %X/%X, but the relay had "
				 "reached only %X/%X",
				 name, LSN_FORMAT_ARGS(slot->confirmed_lsn), LSN_FORMAT_ARGS(reached)));
}

StartSlot
start_slot_look(const char *name, SlotInfo *slot)
{
	*slot = (SlotInfo){0};
	if (!relay_slot_find(name, slot))
		return START_SLOT_MISSING;
	return slot->invalidated ? START_SLOT_INVALIDATED : START_SLOT_FOUND;
}

void
start_slot_await_release(const char *name)
{
	Instant since = clock_now();
	SlotInfo slot;

	while (upstream_inspect_slot(name, &slot) && slot.active_pid != 0)
	{
		if (clock_now() >= clock_after(since, RELEASE_TIMEOUT_MS))
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("slot \"%s\" is in use by process %d%s", name, slot.active_pid,
						   upstream_is_remote() ? " of the remote server" : ""),
					errhint("Stop the other reader; the relay will then go on by itself."));
		worker_sleep(upstream_is_remote() ? 20 : 2);
	}
}

void
start_slot_verify(const char *name, XLogRecPtr delivered)
{
	SlotInfo slot;
	StartSlot state = start_slot_look(name, &slot);
	StartGap gap = start_decision_slot_gap(state, slot.confirmed_lsn, delivered);

	if (gap != START_GAP_NONE)
		start_slot_raise_gap(gap, name, &slot, delivered);
}
