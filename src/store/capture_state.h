/*
 * The state of each captured table, from its stale marks, its mendings and its snapshots. Read
 * store/stale_marks.h first. These need a transaction; in the relay, call stale_marks_try_lock()
 * before them. The work is linear in the number of tables, and no description is parsed.
 */
#ifndef PGLSN_STORE_CAPTURE_STATE_H
#define PGLSN_STORE_CAPTURE_STATE_H

#include "server/lists.h"
#include "store/stale_marks.h"

typedef enum CapturePhase
{
	CAPTURE_STREAMING,
	CAPTURE_SNAPSHOT, /* one is unfinished, and will clear whatever marks there are */
	CAPTURE_STALE,
	CAPTURE_PHASE_COUNT
} CapturePhase;

typedef struct CaptureState
{
	Oid table;
	const char *name; /* qualified and quoted */
	const char *topic;
	CapturePhase phase;
	TimestampTz stale_since; /* of the oldest mark that is not cleared, or 0 */
	TimestampTz verified_at; /* or 0 */

	StaleCauses causes;	  /* of the marks that are not cleared */
	StaleCauses accepted; /* of those that only accept_stale() has cleared, so they still differ */
	StaleCauses unmended; /* of those that no unfinished job will clear */
	List *texts;		  /* what happened, a clause for each of `causes` */

	/* Until reset_slot(), a lost slot puts STALE_GAP among `causes` and `unmended`, mark or not. */
	bool has_lost_slot;
	bool lacks_gap_mark; /* only the lost slot has put it there */

	/*
	 * The id of the newest mark that calls for an automatic snapshot, or 0. It has one if no
	 * snapshot has begun since, and no person has declined one.
	 */
	int64 wants_snapshot;
	const char *refusal; /* why the relay last refused to start that snapshot, or NULL */

	/* The unfinished jobs, and the error of the first that has one. */
	List *jobs; /* of int64 *, their ids */
	const char *job_error;

	/* For capture_state_tidy() */
	List *marks;
	List *mendings;
} CaptureState;

/* A list of CaptureState, by the tables' OIDs. It is as of one moment. */
extern List *capture_state_read_all(void);

/* NULL if the table has no capture of its own. */
extern CaptureState *capture_state_read(Oid table);

/* For a table whose capture this transaction may have ended. It has no name or topic. */
extern CaptureState *capture_state_read_ended(Oid table);

/*
 * A number that changes when a mark, a mending or a job is added, removed or finished. It takes a
 * small part of the time that the states do.
 */
extern uint64 capture_state_fingerprint(void);

extern const char *capture_state_phase_name(CapturePhase phase);

/* Whether a live row may have records under a former key, even if a person has accepted that. */
static inline bool
capture_state_forbids_deletes(const CaptureState *state)
{
	return ((state->causes | state->accepted) & STALE_FORBIDS_DELETES) != 0;
}

/* What a repair has not seen, because it happened after the repair began. */
typedef struct Unseen
{
	StaleCauses causes;
	bool has_other_topic; /* the capture has begun anew */
} Unseen;

/* A repair whose mending is gone counts as having seen no mark. */
extern Unseen capture_state_unseen_by(const CaptureState *state, int64 mending);

/*
 * For the relay, with the result of capture_state_read_all(): removes the rows that cannot change a
 * table's state any more. That leaves about one mark for each cause, and one mending of each kind.
 */
extern void capture_state_tidy(const List *states);

#endif
