/*
 * exactly_once: makes sure that only one server publishes under a transactional id, and that it
 * goes on from where Kafka is.
 *
 * Kafka lets one producer hold an id, and *fences* the former holder when another takes it. That
 * alone is not enough: whoever started last would win, even a deposed primary or a clone. So a
 * relay first reads the position in Kafka, and takes the id only if that position is of its own
 * history (relay/deliver/kafka_position.h). It then commits a *claim*, a random number that it also
 * keeps in its position file, by which it knows its own positions from a clone's.
 *
 * Invariant: a claim is in the position file before it is in Kafka, and no event is sent before the
 * claim is committed.
 *
 * For example, primary A fails, and standby B is promoted:
 *
 *   1. B reads A's position: timeline 1, LSN 500. That is in B's own past, so B takes the id,
 *      which fences A's producer.
 *   2. B reads again, since A may have committed meanwhile, and finds LSN 520.
 *   3. B commits its claim, with timeline 2, and sends the commits after LSN 520.
 *   4. A comes back and reads a position of timeline 2, which it does not know. It blocks without
 *      taking the id, so B is not disturbed.
 *
 * sender/dispatch/handshake.h is the sender's half.
 */
#ifndef PGLSN_RELAY_DELIVER_FENCING_H
#define PGLSN_RELAY_DELIVER_FENCING_H

#include "relay/deliver/sender_link.h"
#include "relay/start/start_position.h"

typedef struct Fencing
{
	uint64 claim; /* this relay's */
	Upstream *upstream;
	PositionFile *file;
	uint64 queued;			/* the batch that the position in Kafka names, or 0 */
	XLogRecPtr commit_lsn;	/* of the position in Kafka */
	XLogRecPtr offered_lsn; /* of the one in the open transaction, or invalid */
	XLogRecPtr stored_lsn;	/* the end of the last commit of dead letters that it vouches for */
	Instant committed_at;	/* when the id was last known to be ours */
} Fencing;

/*
 * Takes the link's transactional id, unless a relay with a better right holds it, and moves the
 * start past what Kafka has. The sender is then ready for records.
 */
extern void fencing_take(Fencing *fencing, SenderLink *link, Start *start);

/*
 * Reads the position, and returns whether Kafka is just as the last relay with this position file
 * left it. Taking the id can then wait for the first event, so that a copy of the server which is
 * merely started fences nobody. Until then the claim is 0.
 */
extern bool fencing_can_wait(Fencing *fencing, SenderLink *link, Start *start);

/* fencing_take() for a relay that has waited, and is reading. */
extern void fencing_take_late(Fencing *fencing, SenderLink *link, Start *start);

/* Gives the open transaction the position after this commit. */
extern void fencing_offer(Fencing *fencing, SenderLink *link, XLogRecPtr commit_lsn,
						  XLogRecPtr stored_lsn);
extern void fencing_note_commit(Fencing *fencing);

/*
 * Whether the id may have been lost to the server that this one replaced. Reading the position and
 * taking the id are two steps, so an old primary that read before our first claim can take the id
 * after it. Its second read then shows our claim, and it blocks. Nobody would publish unless this
 * relay tried again.
 */
extern bool fencing_may_be_by_predecessor(const Fencing *fencing);

#endif
