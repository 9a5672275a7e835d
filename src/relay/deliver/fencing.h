/*
 * exactly_once: makes sure that only one server publishes under a transactional id, and that it
 * goes on from where Kafka is. relay/deliver/kafka_position.h says how a position is judged.
 */
#ifndef PGLSN_RELAY_DELIVER_FENCING_H
#define PGLSN_RELAY_DELIVER_FENCING_H

#include "relay/deliver/sender_link.h"
#include "relay/start/start_position.h"

typedef struct Claim
{
	uint64 number;
	Upstream *upstream;
	PositionFile *file;
	uint64 queued;			/* the batch that the position in Kafka names, or 0 */
	XLogRecPtr commit_lsn;	/* of the position in Kafka */
	XLogRecPtr offered_lsn; /* of the one in the open transaction, or invalid */
	XLogRecPtr stored_lsn;
	Instant committed_at; /* when the id was last known to be ours */
} Claim;

/*
 * Takes the link's transactional id, unless a relay with a better right holds it, and moves the
 * start past what Kafka has. The sender is then ready for records.
 */
extern void fencing_take(Claim *claim, SenderLink *link, Start *start);

/*
 * Looks, and returns whether Kafka is just as this file's last relay left it. The id can then wait
 * for the first event, and `claim` says where Kafka is but has no number.
 */
extern bool fencing_can_wait(Claim *claim, SenderLink *link, Start *start);

/* fencing_take() for a relay that has waited, and is reading. */
extern void fencing_take_late(Claim *claim, SenderLink *link, Start *start);

/* Gives the open transaction the position after this commit. */
extern void fencing_offer(Claim *claim, SenderLink *link, XLogRecPtr commit_lsn,
						  XLogRecPtr stored_lsn);
extern void fencing_note_commit(Claim *claim);

/*
 * Whether the id may have been lost to the server that this one replaced. To look and to take are
 * two steps, so a relay that looked before our first claim can take the id after it. It then reads
 * that claim and stands down, and nobody would publish unless we tried again.
 */
extern bool fencing_may_be_by_predecessor(const Claim *claim);

#endif
