/*
 * Reads the slot, routes what comes, and puts the events in the buffer.
 */
#ifndef PGLSN_RELAY_READ_STREAM_READER_H
#define PGLSN_RELAY_READ_STREAM_READER_H

#include "common/clock.h"
#include "relay/snapshot/snapshots.h"
#include "relay/read/retention_watch.h"
#include "relay/read/stream_marks.h"
#include "route/router.h"
#include "relay/start/start_position.h"
#include "route/seal.h"
#include "source/stream.h"

typedef struct StreamReader
{
	const Start *start;
	MemoryContext context;
	MemoryContext outlet_context; /* for one outlet's work on one row */
	TableHistory *history;
	Router *router;
	Sealer sealer;
	Sealer old_sealer; /* version 1, if the installation has a secret */
	Stream *stream;
	uint64 streams_opened;
	uint64 reviews;		  /* of the history, that the filter has been fitted to */
	bool stops_at_commit; /* and reads nothing between two transactions */
	XLogRecPtr stops_at;  /* likewise, once it has received this much; or invalid */
	XLogRecPtr received;
	XLogRecPtr last_commit_end;
	Instant huge_row_at; /* when this stream last brought one, or 0 */

	StreamEvents events;
	Snapshots *snapshots;
	bool has_captures;
	RetentionWatch retention;
	StreamMarks marks;
} StreamReader;

/* Reads from the start's position. A reader is all zeros at first, and may be opened again. */
extern void stream_reader_open(StreamReader *reader, const Start *start, EventBuffer *buffer,
							   Settled *settled, Snapshots *snapshots, Rereads *rereads);

extern void stream_reader_close(StreamReader *reader);

/* Call it while idle. libpq keeps the room that a huge row took, so this takes a new connection. */
extern void stream_reader_shed_memory(StreamReader *reader, Instant now);

/* Between transactions, goes over from a walsender to a decoder or back, if that is called for. */
extern void stream_reader_review_channel(StreamReader *reader, Instant now);

/* Whether much WAL is still to be read. */
extern bool stream_reader_is_behind(const StreamReader *reader);

static inline bool
stream_reader_is_stopped(const StreamReader *reader)
{
	return !reader->events.commit_lsn &&
		   (reader->stops_at_commit || (reader->stops_at && reader->received >= reader->stops_at));
}

/* Reads a bounded amount. Returns how many changes; *more is set unless it ran dry or is full. */
extern int stream_reader_read(StreamReader *reader, bool *more);

#endif
