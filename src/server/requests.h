/*
 * How a session asks things of its database's relay, and waits for them. A request is a counter in
 * the relay's RelayControl (server/shared.h), so it survives the relay's exit, and the next relay
 * serves it.
 */
#ifndef PGLSN_SERVER_REQUESTS_H
#define PGLSN_SERVER_REQUESTS_H

#include "common/clock.h"
#include "server/shared.h"

/* A copy of what a session needs from a relay's entry in shared memory. */
typedef struct RelaySummary
{
	RelayState state;
	int pid;
	char slot[NAMEDATALEN];
	XLogRecPtr confirmed_lsn;
	SlotFigures remote;
	char blocked_event_id[EVENT_ID_SIZE];
	char last_error[SHARED_ERROR_SIZE];
	RelayControl control;
} RelaySummary;

/* False if this database has no relay. */
extern bool requests_read(RelaySummary *summary);
extern bool requests_read_of(Oid database, RelaySummary *summary);

/* The same, but raises an error with the fix if there is no relay, or if this is a standby. */
extern void requests_read_or_fail(RelaySummary *summary);

#define ANSWER_TIMEOUT_MS 30000

/* As requests_read_or_fail(), once the launcher has applied every reload so far. */
extern void requests_find_relay(RelaySummary *summary);

/*
 * Locks and returns this database's controls; without a relay, controls that no one reads.
 * requests_end() unlocks them and wakes the workers.
 */
extern RelayControl *requests_begin(void);
extern void requests_end(void);

/*
 * Waits until the launcher has seen every reload asked for so far. The relay has seen them too
 * once its `synced` reaches the result.
 */
extern uint64 requests_sync_settings(Instant deadline);

/* Sleeps a moment. False once the deadline has passed. */
extern bool requests_pause(Instant deadline);
extern Instant requests_deadline(int milliseconds);

/*
 * A position in the remote server's WAL after every commit so far. The relay finds it, and reviews
 * the tables there before it answers. Invalid if it has not answered by the deadline.
 */
extern XLogRecPtr requests_remote_horizon(Instant deadline);

typedef enum AfterCommit
{
	AFTER_COMMIT_NUDGE = 1,
	AFTER_COMMIT_RESTART = 2,
	AFTER_COMMIT_COUNT_LETTERS = 4
} AfterCommit;

/* Has the relay do this when the transaction ends. It restarts only after a commit. */
extern void requests_after_commit(AfterCommit action);

/* Keeps one database's relay stopped until this transaction ends. */
extern void requests_hold_relay(Oid database);

#endif
