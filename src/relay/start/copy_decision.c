/*
 * Only what is decided, so that a unit test can go through every case. relay/start/copy_guard.c
 * finds the facts, and talks to Kafka.
 */
#include "postgres.h"

#include "relay/start/copy_decision.h"

/*
 * A standby has the primary's file from its base backup, and is meant to take over. So after a
 * promotion the file says nothing about this server. The exception is a copy of the whole data
 * directory that was started in recovery, as Patroni starts any. Its slot gives it away: a
 * standby's is missing, synchronised, or has been moved on since the backup. A standby that was
 * copied with the slot has made the file its own by then; see copy_guard_claim_for_standby().
 */
static bool
file_is_of_this_server(const CopyFacts *facts)
{
	const PositionFile *file = facts->file;
	const SlotInfo *slot = facts->slot;

	if (file->installation != facts->installation || !file->identity.lineage)
		return false;
	return file->timeline == facts->timeline ||
		   (slot && !slot->synced && slot->confirmed_lsn <= file->delivered);
}

CopyVerdict
copy_decision_make(const CopyFacts *facts)
{
	const Identity *identity = &facts->file->identity;

	if (!file_is_of_this_server(facts))
		return COPY_UNKNOWN;
	if (directory_id_differs(identity->directory, facts->directory))
		return COPY_OF_FILES;
	return identity->is_overtaken ? COPY_OVERTAKEN : COPY_ORIGINAL;
}

void
copy_decision_note_serial(Identity *identity, uint64 in_kafka)
{
	identity->is_overtaken |= in_kafka > identity->serial;
}
