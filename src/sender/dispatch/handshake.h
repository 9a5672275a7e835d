/*
 * exactly_once: takes the transactional id, and reads and writes the position that goes with it.
 * The relay asks for each stage in turn, and judges what is read.
 *
 *   NEW -> LOOKING -> LOOKED                            READ_POSITION
 *   LOOKED -> TAKING -> MARKING -> READING -> TAKEN     TAKE_ID
 *   TAKEN -> CLAIMING -> CLAIMED                        CLAIM
 *
 * Taking the id settles the last holder's transaction. A record committed after that, the mark,
 * shows how far to read.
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
