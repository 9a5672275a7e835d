/*
 * Makes events of captured tables' changes and of snapshots' rows, each at its place in the stream.
 */
#ifndef PGLSN_RELAY_SNAPSHOT_CHUNK_MARK_H
#define PGLSN_RELAY_SNAPSHOT_CHUNK_MARK_H

#include "relay/snapshot/snapshots.h"
#include "relay/read/stream_events.h"
#include "route/router.h"

typedef struct CaptureReader
{
	StreamEvents *events;
	Snapshots *snapshots;
	Router *router;
	MemoryContext row_context; /* for the work on one row */
	const char *prefix;
	const char *database;
} CaptureReader;

/* Does nothing unless the row's table is captured. Its outlets must have been counted. */
extern void capture_reader_take_change(CaptureReader *reader, Row *row, XLogRecPtr lsn);

/* For a chunk's mark, whose seal is good. */
extern void capture_reader_take_mark(CaptureReader *reader, XLogRecPtr lsn);

#endif
