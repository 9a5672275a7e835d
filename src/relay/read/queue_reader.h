/*
 * Takes the batches of store/queued_events.h as if each were a transaction of the stream, between
 * two of those, and deletes their rows once they are done with.
 *
 *   IDLE -> WAITING       a batch is there; the stream reads on to the end of its transaction
 *   WAITING -> READING    it has got there; with exactly_once, all before is committed in Kafka
 *   READING -> IDLE       the batch is in the buffer
 *   READING -> SENDING    the same with exactly_once
 *   SENDING -> IDLE       it is committed in Kafka, and deleted
 *
 * So a batch has a Kafka transaction to itself, whose position names it. If the relay ends before
 * it has deleted the rows, the next one knows them by that.
 */
#ifndef PGLSN_RELAY_READ_QUEUE_READER_H
#define PGLSN_RELAY_READ_QUEUE_READER_H

#include "relay/read/stream_events.h"

typedef enum QueueState
{
	QUEUE_IDLE,
	QUEUE_WAITING,
	QUEUE_READING,
	QUEUE_SENDING
} QueueState;

typedef struct QueueReader
{
	QueueState state;
	bool exactly_once;
	bool expects_more; /* otherwise there are only batches from before this relay started */
	StreamEvents events;
	List *taken; /* the batches that still have rows, the latest last */
	uint64 nudges;
	Instant opens_at; /* 0 once it has looked */
	Instant look_at;
	uint64 tidied; /* EventBuffer.settled when it last deleted */
	Instant tidied_at;
} QueueReader;

/*
 * `committed` is the batch that Kafka's position names, or 0. `expects_more` is whether sessions
 * queue their events while this relay runs. A reader may be opened again.
 */
extern void queue_reader_open(QueueReader *reader, EventBuffer *buffer, bool exactly_once,
							  uint64 committed, bool expects_more);

/*
 * Moves from state to state. `between` is whether the stream is between two transactions, and
 * `quiet` whether Kafka has committed all that was read.
 */
extern void queue_reader_tend(QueueReader *reader, bool between, bool quiet, Instant now);

/* Whether events may be queued that the buffer lacks. */
extern bool queue_reader_may_have_more(const QueueReader *reader);

/* While READING, as stream_reader_read(). */
extern int queue_reader_read(QueueReader *reader, bool *more);

/* On the way out. */
extern void queue_reader_close(QueueReader *reader, bool quiet);

#endif
