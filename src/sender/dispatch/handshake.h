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

typedef enum FencingState
{
	FENCING_NEW,
	FENCING_LOOKING,
	FENCING_LOOKED,
	FENCING_TAKING,
	FENCING_MARKING,
	FENCING_READING,
	FENCING_TAKEN,
	FENCING_CLAIMING,
	FENCING_CLAIMED
} FencingState;

typedef struct Fencing
{
	FencingState state;
	PositionRead read;
	Handle topic;
	ProduceMessage record; /* the last one sent to the position topic */
	char *text;			   /* its key and value */
} Fencing;

/* Takes one of the three requests. False if it is out of turn. */
extern bool fencing_take_request(Fencing *fencing, Dispatch *dispatch, const Message *message);
extern void fencing_work(Fencing *fencing, Dispatch *dispatch);

/* Adds a position to the open transaction. If that fails, fencing->record has the outcome. */
extern bool fencing_send_position(Fencing *fencing, Dispatch *dispatch, Bytes position);

#endif
