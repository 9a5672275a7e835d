/*
 * The two lists that a relay shows to the views and the metrics: its topics that have events
 * waiting, and its captured tables.
 *
 * A database can have thousands of either or none, so they have no room in the relay's entry, whose
 * size is fixed when the server starts. Each is packed into a segment of dynamic shared memory that
 * the entry names. The segment outlasts the relay, so a list stays on view while none runs.
 *
 * Invariant: a segment holds one whole list whenever the shared lock is free. For example, a list
 * outgrows segment A while the HTTP worker reads it:
 *
 *   1. The HTTP worker finds A in the entry.
 *   2. The relay fills a larger segment B, names it in the entry, and gives A up.
 *   3. If the worker had attached A, it copies the older list. If not, A is gone, and it takes B.
 *
 * All text is UTF-8, except that the table's name in an SQL_ASCII database can be any bytes.
 */
#ifndef PGLSN_SERVER_SHARED_LISTS_H
#define PGLSN_SERVER_SHARED_LISTS_H

#include "server/shared.h"

#define OTHER_TOPICS "(other)" /* no Kafka topic can have this name */

typedef struct WaitingTopic
{
	const char *topic; /* or OTHER_TOPICS */
	uint64 events;
	TimestampTz oldest_commit_at;
	const char *problem; /* its own, or NULL */
	bool is_held_up;	 /* by the problem that the relay shows */
} WaitingTopic;

typedef struct CaptureStatus
{
	const char *table; /* qualified and quoted */
	const char *topic;
	uint32 phase; /* a CapturePhase */
	TimestampTz stale_since;
	TimestampTz verified_at;
} CaptureStatus;

/*
 * For the entry's relay, outside a transaction. Without the memory for it, the older list stays and
 * the log gets a warning: monitoring must not stop delivery.
 */
extern void shared_lists_set_waiting(SharedRelay *entry, const List *topics);
extern void shared_lists_set_captures(SharedRelay *entry, const List *captures);

/* Copies, for any other process. NIL for a database without an entry. These take the lock. */
extern List *shared_lists_waiting(Oid database);
extern List *shared_lists_captures(Oid database);

/*
 * Empties both. For a relay that finds no extension; and for the launcher, when an entry without a
 * relay ends or passes to another database.
 */
extern void shared_lists_drop(SharedRelay *entry);

#endif
