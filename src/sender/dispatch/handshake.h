/*
 * exactly_once: the sender's half of taking the transactional id. It reads and writes the position
 * that goes with that id. The relay asks for each stage in turn and judges what is read;
 * relay/deliver/fencing.h says why.
 *
 *   NEW -> LOOKING -> LOOKED                                   at READ_POSITION
 *   LOOKED -> TAKING -> WRITING_BARRIER -> READING -> TAKEN    at TAKE_ID
 *   TAKEN -> CLAIMING -> CLAIMED                               at CLAIM
 *
 * Taking the id commits or aborts whatever its last holder left open. But a reader can still miss
 * that holder's last position: relay X, of another database, may have an earlier transaction open
 * in the same topic, and a consumer sees nothing beyond that. So the sender commits a record of its
 * own, the *barrier*, and reads until it meets that record, which is once X's transaction has
 * ended.
 *
 * Invariant: the position that answers TAKE_ID is the last that any earlier holder of the id
 * committed, and no event is taken before CLAIMED.
 */
#ifndef PGLSN_SENDER_DISPATCH_HANDSHAKE_H
#define PGLSN_SENDER_DISPATCH_HANDSHAKE_H

#include "sender/dispatch/state.h"
#include "sender/kafka/position_topic.h"

typedef enum HandshakeState
{
	HANDSHAKE_NEW,
	HANDSHAKE_LOOKING,
	HANDSHAKE_LOOKED,
	HANDSHAKE_TAKING,
	HANDSHAKE_WRITING_BARRIER,
	HANDSHAKE_READING,
	HANDSHAKE_TAKEN,
	HANDSHAKE_CLAIMING,
	HANDSHAKE_CLAIMED
} HandshakeState;

typedef struct Handshake
{
	HandshakeState state;
	PositionRead read;
	Handle topic;
	ProduceMessage record; /* the last one sent to the position topic */
	char *text;			   /* its key and value */
} Handshake;

/* Takes one of the three requests. False if it is out of turn. */
extern bool handshake_take_request(Handshake *handshake, Dispatch *dispatch,
								   const Message *message);
extern void handshake_work(Handshake *handshake, Dispatch *dispatch);

/* Adds a position to the open transaction. If that fails, handshake->record has the outcome. */
extern bool handshake_send_position(Handshake *handshake, Dispatch *dispatch, Bytes position);

#endif
