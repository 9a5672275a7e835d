/*
 * Keeps a copy of a server from publishing: the I/O around relay/start/copy_decision.h.
 *
 * A round reads the serial from Kafka and, if this server publishes, writes the next:
 *
 *   RESTING -> READING      at the start, when the first event waits, and then every few seconds
 *   READING -> WRITING      if the server publishes; the file gets the new serial first
 *   either -> RESTING
 *
 * No event leaves before a serial is written, unless the brokers answer and the position topic is
 * of no use. Silence is not enough, or a copy would publish as soon as Kafka came back.
 *
 * A server writes none before its first event, so a copy that is merely started takes nothing from
 * a production server that is down. From then on it writes even when idle, so a snapshot of its
 * disk is out of date before anyone has started it. With exactly_once, taking the transactional id
 * fences the other server, so that too waits for the first event, and for its serial.
 *
 * The record's key is "<transactional id>.serial.<lineage>", and its value is
 * {"version": 1, "serial": "8"}. It is in no Kafka transaction.
 */
#ifndef PGLSN_RELAY_START_COPY_GUARD_H
#define PGLSN_RELAY_START_COPY_GUARD_H

#include "relay/start/copy_decision.h"
#include "relay/deliver/sender_link.h"

typedef enum GuardState
{
	GUARD_RESTING,
	GUARD_READING,
	GUARD_WRITING
} GuardState;

typedef struct CopyGuard
{
	GuardState state;
	SenderLink *link;
	PositionFile *file;
	char *key;
	bool publishes;
	bool has_read;
	bool has_written;
	bool cannot_tell; /* the position topic was of no use in the last round that Kafka answered */
	bool has_sent;	  /* an event, since the last round began */
	Instant rested_at;
} CopyGuard;

/* At the relay's start, from its position file as it was found. */
extern CopyVerdict copy_guard_judge(const PositionFile *file, uint64 installation);

/* Raises the error that holds the relay. `file` names the slot. */
extern NORETURN void copy_guard_raise(CopyVerdict verdict, const PositionFile *file);

/* Gives the file this directory, and unless `is_original` a new lineage. The caller writes it. */
extern void copy_guard_stamp(PositionFile *file, bool is_original);

/*
 * For the launcher, while the database has no relay. A server that has streamed WAL from a primary
 * is a standby, however its files were made, and is meant to take over. So the file that came from
 * the primary gets this directory and a new lineage. False if the server has not streamed so far.
 */
extern bool copy_guard_claim_for_standby(Oid database);

/* For any process: whether this database's position file is, or may be, another server's. */
extern bool copy_guard_file_is_foreign(void);

/* The link has its configuration. */
extern void copy_guard_init(CopyGuard *guard, SenderLink *link, PositionFile *file);

/* exactly_once, before the id is taken: waits for the first read. */
extern void copy_guard_look(CopyGuard *guard);

/* Counts as the first event. */
extern void copy_guard_note_publishing(CopyGuard *guard);

/* Begins a round if one is due. The sender has started. */
extern void copy_guard_tend(CopyGuard *guard, bool event_waits, Instant now);

/* False if the answer is out of turn. Raises the error if this server is overtaken. */
extern bool copy_guard_take(CopyGuard *guard, const SerialAnswer *answer);

/* Waits for the end of a round that is under way, so that the caller can await other messages. */
extern void copy_guard_finish_round(CopyGuard *guard);

/* The sender is gone, and its answer with it. */
extern void copy_guard_note_loss(CopyGuard *guard);

static inline bool
copy_guard_allows_events(const CopyGuard *guard)
{
	return guard->has_written || guard->cannot_tell;
}

#endif
