/*
 * What a starting relay does next, from what it knows. No I/O; start_decision.c has the rules.
 */
#ifndef PGLSN_RELAY_START_START_DECISION_H
#define PGLSN_RELAY_START_START_DECISION_H

#include "store/installation.h"
#include "relay/start/copy_decision.h"

/* Where the installation's row came from. Unless from here, its LSNs are not this WAL's. */
typedef enum StartOrigin
{
	START_ORIGIN_HERE,
	START_ORIGIN_DUMP,
	START_ORIGIN_OTHER_CLUSTER,
	START_ORIGIN_OTHER_DATABASE,
	START_ORIGIN_OTHER_WAL /* it is at home, but the remote server is another, or went back */
} StartOrigin;

typedef enum StartFile
{
	START_FILE_NONE,		/* missing, or silent on this installation and timeline */
	START_FILE_CURRENT,		/* it says how far the last relay delivered */
	START_FILE_HANDED_OVER, /* it marks the slot as ours to give to a new installation */
	START_FILE_LEFTOVER		/* it and its slot are of an extension that was dropped */
} StartFile;

typedef enum StartSlot
{
	START_SLOT_UNSEEN,
	START_SLOT_MISSING,
	START_SLOT_VANISHED, /* while the relay waited for its last reader */
	START_SLOT_INVALIDATED,
	START_SLOT_FOUND,
	START_SLOT_MADE /* by this start */
} StartSlot;

typedef enum StartReset
{
	START_RESET_NONE,
	START_RESET_ASKED,
	START_RESET_UNBLOCKS /* asked of a blocked relay, which then takes the present routes */
} StartReset;

typedef struct StartFacts
{
	const Installation *installation;
	StartOrigin origin;
	StartReset reset;
	bool is_remote;
	uint64 remote; /* RemoteState.incarnation, as it was read */

	/* The settings */
	bool enabled;
	const char *slot_name;
	XLogRecPtr wanted_lsn; /* pglsn_kafka.start_lsn */

	StartFile file;
	XLogRecPtr delivered; /* by the file */
	CopyVerdict copy;

	StartSlot slot;
	XLogRecPtr confirmed; /* by the slot */

	/* The timeline is this server's own, and says nothing of a remote one's WAL. */
	TimeLineID timeline;
	XLogRecPtr timeline_begin; /* needed only if the installation was on another timeline */
	XLogRecPtr wal_flushed;
	XLogRecPtr wal_inserted;
} StartFacts;

typedef enum StartAction
{
	START_STAY_DROPPED,
	START_PAUSE,
	START_HOLD_COPY,
	START_GAP,
	START_INSPECT_SLOT,
	START_MAKE_SLOT,
	START_ADOPT,
	START_GO_ON
} StartAction;

typedef enum StartGap
{
	START_GAP_NONE,
	START_GAP_ORIGIN,
	START_GAP_SLOT_MISSING,
	START_GAP_SLOT_INVALIDATED,
	START_GAP_SLOT_AHEAD
} StartGap;

/* What becomes of pglsn_kafka.start_lsn. */
typedef enum StartSkip
{
	START_SKIP_NONE, /* unset, or applied before */
	START_SKIP_APPLIED,
	START_SKIP_PASSED,	  /* the relay is beyond it */
	START_SKIP_BEYOND_WAL /* the relay must not start */
} StartSkip;

typedef struct StartDecision
{
	StartAction action;

	/* For START_GAP */
	StartGap gap;
	XLogRecPtr reached; /* the furthest that the slot could be without anyone else's doing */

	/* For START_ADOPT and START_GO_ON */
	XLogRecPtr position;
	StartSkip skip;
	bool afresh;		/* the stream does not go on from where the last relay stopped */
	bool skips_changes; /* and some that committed since then may never be read */
} StartDecision;

extern StartDecision start_decision_make(const StartFacts *facts);

/* These work out facts for it. */
extern StartOrigin start_decision_origin(const Installation *installation, uint64 system_identifier,
										 Oid database);

/* `slot_kept` is whether the file's slot is still the one that a relay left. */
extern StartFile start_decision_file(const StartFacts *facts, const PositionFile *file,
									 bool slot_kept);

/* Why a slot may lack something that commits at or after `reached`. */
extern StartGap start_decision_slot_gap(StartSlot slot, XLogRecPtr confirmed, XLogRecPtr reached);

#endif
