/*
 * The stale marks whose causes only the stream shows: a TRUNCATE, a change under suppress(), and a
 * change that skipped.operations leaves out.
 *
 * A mark takes its turn as an event that the catalog writer stores, so the position cannot pass its
 * cause before it is safe. A transaction gets one mark for each table and cause, at its commit,
 * however many rows it has. That mark is dated by the last such row, so in
 *
 *   BEGIN; TRUNCATE t; SELECT accept_stale('t'); INSERT ...; TRUNCATE t; COMMIT;
 *
 * the call does not clear it.
 */
#ifndef PGLSN_RELAY_READ_STREAM_MARKS_H
#define PGLSN_RELAY_READ_STREAM_MARKS_H

#include "relay/read/stream_events.h"
#include "store/stale_marks.h"

/* All zeros but for the context is an empty one. */
typedef struct StreamMarks
{
	MemoryContext context;
	List *open;		/* of StreamMark, for the transaction that is being read */
	List *skipping; /* the OIDs of the tables that have been marked for skipped.operations */
} StreamMarks;

/*
 * For the row that last got an id. Call it even if that id is not new, since a relay that stopped
 * in mid-transaction had not come to the commit.
 */
extern void stream_marks_note(StreamMarks *marks, const StreamEvents *events, Oid table,
							  StaleCause cause);

/* At the commit, which ends at `lsn`. */
extern void stream_marks_commit(StreamMarks *marks, StreamEvents *events, XLogRecPtr lsn);

/* At each BEGIN, since a transaction can be given up and read again. */
extern void stream_marks_begin(StreamMarks *marks);

/*
 * For a change that was left out. The mark takes the id that was last given, which must be one that
 * the row has left unused: once the mark is settled, the next relay passes over that id. One mark
 * stands for all such changes, until stream_marks_forget() is called for a change to the capture.
 */
extern void stream_marks_note_skipping(StreamMarks *marks, StreamEvents *events, Oid table);
extern void stream_marks_forget(StreamMarks *marks, Oid table);

#endif
