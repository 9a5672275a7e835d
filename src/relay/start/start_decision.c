/*
 * Where a relay starts. It never starts beyond what was delivered, unless reset_slot() or
 * pglsn_kafka.start_lsn says so. The one blind spot is the first start after a promotion, which has
 * no file and cannot tell who moved the slot to a place before the promotion.
 *
 * The caller gathers StartFacts and asks. Two of the answers have it learn more and ask again, so
 * the slot goes from UNSEEN to what was found, and from there at most once to MADE.
 *
 *   action        when, the first that holds                             then
 *   STAY_DROPPED  drop_slot() was called                                 waits for reset_slot()
 *   HOLD_COPY     the server is a copy; if disabled, PAUSE               raises an error
 *   GAP           the installation's row came from a dump, or another    raises an error
 *                 cluster or database, or the remote server's WAL is
 *                 not the one that was read
 *   PAUSE         disabled, and the installation has its slot            waits for a reload
 *   INSPECT_SLOT  the slot is unseen                                     asks again
 *   GAP           the slot is missing, invalidated, or too far on        raises an error
 *   MAKE_SLOT     the slot is missing or invalidated                     asks again
 *   ADOPT         no relay has read the slot, and it is not ours         reads all of its backlog
 *   GO_ON         otherwise                                              reads from the position
 *
 * reset_slot() rules out STAY_DROPPED, HOLD_COPY, GAP and PAUSE. A missing slot is also no gap for
 * a new installation whose CREATE EXTENSION promised none.
 *
 * The slot is looked at so late because that can wait and fail, and pausing must work whatever is
 * wrong with it. A disabled relay that is not yet paused goes on to secure a slot, so that the WAL
 * is kept for it.
 *
 * For example, the position file says 0/50, and someone has advanced the slot to 0/90. The answer
 * is INSPECT_SLOT until start_position.c has looked at the slot. Then 0/90 is beyond
 * furthest_own_position(), so the answer is GAP, and start_position.c raises SLOT_AHEAD. After
 * reset_slot() the same facts give GO_ON, from 0/90.
 */
#include "postgres.h"

#include "relay/start/start_decision.h"

StartOrigin
start_decision_origin(const Installation *installation, uint64 system_identifier, Oid database)
{
	if (installation->status == INSTALLATION_RESTORED)
		return START_ORIGIN_DUMP;
	if (installation->system_identifier != system_identifier)
		return START_ORIGIN_OTHER_CLUSTER;
	return installation->database != database ? START_ORIGIN_OTHER_DATABASE : START_ORIGIN_HERE;
}

StartFile
start_decision_file(const StartFacts *facts, const PositionFile *file, bool slot_kept)
{
	const Installation *installation = facts->installation;

	if (file->remote || facts->remote)
		return file->installation == installation->id && file->remote == facts->remote &&
					   installation->status == INSTALLATION_ACTIVE &&
					   facts->origin == START_ORIGIN_HERE
				   ? START_FILE_CURRENT
				   : START_FILE_NONE;
	if (facts->is_remote)
		return START_FILE_NONE;
	if (file->installation == installation->id)
		return installation->status == INSTALLATION_ACTIVE && file->timeline == facts->timeline &&
					   file->delivered <= facts->wal_inserted
				   ? START_FILE_CURRENT
				   : START_FILE_NONE;
	if (installation->status == INSTALLATION_NEW && strcmp(file->slot, facts->slot_name) == 0 &&
		((installation->promised && file->installation == 0) || slot_kept))
		return START_FILE_HANDED_OVER;
	return slot_kept ? START_FILE_LEFTOVER : START_FILE_NONE;
}

StartGap
start_decision_slot_gap(StartSlot slot, XLogRecPtr confirmed, XLogRecPtr reached)
{
	Assert(slot != START_SLOT_UNSEEN);
	if (slot == START_SLOT_MISSING || slot == START_SLOT_VANISHED)
		return START_GAP_SLOT_MISSING;
	if (slot == START_SLOT_INVALIDATED)
		return START_GAP_SLOT_INVALIDATED;
	return confirmed > reached ? START_GAP_SLOT_AHEAD : START_GAP_NONE;
}

/* The furthest that the slot can have come without anyone else's doing. */
static XLogRecPtr
furthest_own_position(const StartFacts *facts)
{
	const Installation *installation = facts->installation;

	if (facts->file == START_FILE_CURRENT || facts->file == START_FILE_HANDED_OVER)
		return Max(facts->delivered, installation->start_lsn);
	if (installation->status != INSTALLATION_ACTIVE)
		return PG_UINT64_MAX; /* until it is adopted, its last owner may move it */

	/* A slot that came with a promotion cannot be beyond it; one made since must be. */
	if (installation->timeline != facts->timeline && !facts->is_remote)
		return facts->timeline_begin;
	return installation->start_lsn;
}

static bool
accepts_gap(const StartFacts *facts)
{
	return facts->reset != START_RESET_NONE || facts->slot == START_SLOT_MADE ||
		   (facts->slot == START_SLOT_MISSING && facts->installation->status == INSTALLATION_NEW &&
			!facts->installation->promised);
}

/*
 * Whether pglsn_kafka.slot has been changed to a slot with a backlog that this relay has not read,
 * as when it first ran on a new slot by mistake. A copy of its own slot has none. But what a remote
 * slot gives also depends on its publication, so there no other slot is taken for a copy.
 */
static bool
turns_to_unread_slot(const StartFacts *facts)
{
	return strcmp(facts->installation->slot, facts->slot_name) != 0 &&
		   (facts->is_remote || facts->confirmed < facts->installation->start_lsn);
}

static bool
adopts(const StartFacts *facts)
{
	InstallationStatus status = facts->installation->status;

	return facts->slot == START_SLOT_FOUND && facts->origin == START_ORIGIN_HERE &&
		   facts->file != START_FILE_HANDED_OVER &&
		   (status == INSTALLATION_NEW || status == INSTALLATION_ADOPTED ||
			turns_to_unread_slot(facts));
}

/*
 * Whether the installation's start_lsn is a place in the upstream's WAL. Until a relay has read a
 * remote server, it is a place in the host's.
 */
static bool
has_start(const StartFacts *facts)
{
	return !facts->is_remote || facts->installation->status == INSTALLATION_ACTIVE;
}

/*
 * A slot's position can fall back in a restart, so the installation's start_lsn and the position
 * file count too.
 */
static XLogRecPtr
resume_position(const StartFacts *facts)
{
	XLogRecPtr position = facts->confirmed;

	if (adopts(facts))
		return position;
	if (facts->origin == START_ORIGIN_DUMP && !facts->is_remote)
		position = Max(position, facts->wal_flushed); /* the dump's rows are not events */
	else if (facts->origin == START_ORIGIN_HERE && has_start(facts))
		position = Max(position, facts->installation->start_lsn);
	return facts->file == START_FILE_CURRENT ? Max(position, facts->delivered) : position;
}

static StartSkip
judge_skip(const StartFacts *facts, XLogRecPtr position)
{
	if (facts->wanted_lsn == InvalidXLogRecPtr ||
		facts->wanted_lsn == facts->installation->applied_start_lsn)
		return START_SKIP_NONE;
	if (facts->wanted_lsn > facts->wal_inserted)
		return START_SKIP_BEYOND_WAL;
	return facts->wanted_lsn < position ? START_SKIP_PASSED : START_SKIP_APPLIED;
}

/*
 * Whether reset_slot() has the backlog read with the present routes, since an old route may be what
 * blocked the relay. A copy of a server was blocked for being a copy, so its backlog keeps the
 * routes that it was written under.
 */
static bool
takes_present_routes(const StartFacts *facts)
{
	return facts->reset == START_RESET_UNBLOCKS && !copy_decision_holds(facts->copy);
}

static StartDecision
decide_with_slot(const StartFacts *facts)
{
	XLogRecPtr reached = furthest_own_position(facts);
	StartGap gap = start_decision_slot_gap(facts->slot, facts->confirmed, reached);
	StartDecision decision = {0};

	if (gap != START_GAP_NONE && !accepts_gap(facts))
		return (StartDecision){.action = START_GAP, .gap = gap, .reached = reached};
	if (gap == START_GAP_SLOT_MISSING || gap == START_GAP_SLOT_INVALIDATED)
		return (StartDecision){.action = START_MAKE_SLOT};

	decision.action = adopts(facts) ? START_ADOPT : START_GO_ON;
	decision.position = resume_position(facts);
	decision.skip = judge_skip(facts, decision.position);
	decision.skips_changes = gap != START_GAP_NONE || facts->slot == START_SLOT_MADE ||
							 facts->origin != START_ORIGIN_HERE;
	if (decision.skip == START_SKIP_APPLIED && facts->wanted_lsn > decision.position)
	{
		decision.position = facts->wanted_lsn;
		decision.skips_changes = true;
	}
	decision.afresh =
		decision.skips_changes || decision.action == START_ADOPT || takes_present_routes(facts);
	Assert(decision.position >= facts->confirmed);
	return decision;
}

StartDecision
start_decision_make(const StartFacts *facts)
{
	const Installation *installation = facts->installation;

	Assert((facts->origin == START_ORIGIN_DUMP) == (installation->status == INSTALLATION_RESTORED));
	if (facts->reset == START_RESET_NONE)
	{
		if (installation->status == INSTALLATION_DROPPED)
			return (StartDecision){.action = START_STAY_DROPPED};
		if (copy_decision_holds(facts->copy))
			return (StartDecision){.action = facts->enabled ? START_HOLD_COPY : START_PAUSE};
		if (facts->origin != START_ORIGIN_HERE)
			return (StartDecision){.action = START_GAP, .gap = START_GAP_ORIGIN};
		if (!facts->enabled && installation->status == INSTALLATION_ACTIVE &&
			strcmp(installation->slot, facts->slot_name) == 0)
			return (StartDecision){.action = START_PAUSE};
	}
	if (facts->slot == START_SLOT_UNSEEN)
		return (StartDecision){.action = START_INSPECT_SLOT};
	return decide_with_slot(facts);
}
