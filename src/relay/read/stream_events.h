/*
 * Gives what the stream brings its event ids, and puts the new events in the buffer.
 */
#ifndef PGLSN_RELAY_READ_STREAM_EVENTS_H
#define PGLSN_RELAY_READ_STREAM_EVENTS_H

#include "relay/deliver/buffer.h"
#include "relay/deliver/settled.h"
#include "relay/read/rereads.h"

typedef struct StreamEvents
{
	EventBuffer *buffer;
	Settled *settled;
	Rereads *rereads; /* or NULL, for events that no unread one can hold up */

	XLogRecPtr commit_lsn; /* of the transaction being read, or invalid between two */
	TimestampTz commit_time;
	TransactionId xid;
	bool suppressed;	  /* its later rows are not events */
	XLogRecPtr row_lsn;	  /* of the last row or message */
	EventId id;			  /* the last that was given */
	EventId resume_after; /* events up to this id are not new: an earlier stream gave them */
} StreamEvents;

/* The transaction and its time may be unknown until stream_events_learn_commit(). */
extern void stream_events_begin(StreamEvents *events, XLogRecPtr commit_lsn, TransactionId xid,
								TimestampTz commit_time, uint32 history);
extern void stream_events_learn_commit(StreamEvents *events);

/* Gives the next message, or a row's next outlet, its id, and returns whether it is new. */
extern bool stream_events_advance(StreamEvents *events, XLogRecPtr lsn);

/* Puts the record in the buffer, under the id that stream_events_advance() last gave. */
extern Event *stream_events_add(StreamEvents *events, Record *record);

/* Likewise, but the event is on no queue yet. */
extern Event *stream_events_enter(StreamEvents *events, Record *record);

#endif
