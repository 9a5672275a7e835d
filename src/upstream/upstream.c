#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"

#include "upstream/remote/link.h"
#include "upstream/remote/restore_check.h"
#include "upstream/upstream.h"
#include "server/timelines.h"

bool
upstream_is_remote(void)
{
	return remote_link.is_wanted;
}

bool
upstream_is_one_wal(void)
{
	return remote_link.is_proven;
}

uint64
upstream_system_identifier(void)
{
	return upstream_is_remote() ? remote_link_server()->system_identifier : GetSystemIdentifier();
}

Oid
upstream_database(void)
{
	return upstream_is_remote() ? remote_link_server()->database : MyDatabaseId;
}

XLogRecPtr
upstream_wal_end(void)
{
	return upstream_is_remote() ? remote_link.status.wal_end : compat_wal_end();
}

bool
upstream_standbys_have(XLogRecPtr lsn)
{
	return upstream_is_remote() ? remote_link.status.standbys_reached >= lsn
								: compat_standbys_have(lsn);
}

static List *
timelines(void)
{
	return upstream_is_remote() ? remote_link_server()->timelines : timelines_list();
}

const TimeLineHistoryEntry *
upstream_present_timeline(void)
{
	return linitial(timelines());
}

const TimeLineHistoryEntry *
upstream_timeline(TimeLineID timeline)
{
	return timelines_find(timelines(), timeline);
}

uint32
upstream_history_of(XLogRecPtr commit_lsn)
{
	return timelines_history_name(upstream_system_identifier(),
								  tliOfPointInHistory(commit_lsn, timelines()),
								  upstream_is_remote() ? remote_link.state.rewinds : 0);
}

bool
upstream_inspect_slot(const char *name, SlotInfo *slot)
{
	if (!upstream_is_remote())
		return slot_inspect(name, slot);
	Assert(strcmp(name, remote_link.slot) == 0);
	*slot = remote_link_read_status()->slot;
	return remote_link.status.has_slot;
}

void
upstream_note_begin(const Change *begin)
{
	if (upstream_is_remote() && begin->lsn > remote_link.witness.lsn)
		remote_link.witness = restore_check_witness(begin);
}

CommitFingerprint
upstream_last_witness(void)
{
	return remote_link.witness;
}

void
upstream_note_jump(XLogRecPtr lsn, CommitFingerprint witness)
{
	if (!upstream_is_remote())
		return;
	if (witness.lsn + 1 < lsn)
		witness = (CommitFingerprint){lsn - 1, 0};
	if (witness.lsn > remote_link.witness.lsn)
		remote_link.witness = witness;
}

CommitFingerprint
upstream_witness_of(XLogRecPtr commit_lsn)
{
	if (upstream_is_remote())
		return remote_link.witness;
	return (CommitFingerprint){InvalidXLogRecPtr,
							   commit_lsn ? timelines_fingerprint(commit_lsn) : 0};
}

uint32
upstream_find_fingerprint(XLogRecPtr commit_lsn, CommitFingerprint claimed)
{
	if (!upstream_is_remote())
		return timelines_fingerprint(commit_lsn);
	if (claimed.lsn < commit_lsn || !claimed.fingerprint)
		return 0;
	return remote_link.is_proven ? claimed.fingerprint : restore_check_fingerprint(claimed.lsn);
}
