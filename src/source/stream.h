/*
 * A slot's changes, read without waiting, and the feedback that goes the other way.
 */
#ifndef PGLSN_SOURCE_STREAM_H
#define PGLSN_SOURCE_STREAM_H

#include "source/channel.h"
#include "source/reader.h"

typedef struct Stream Stream;

/*
 * Streams the transactions that commit at or after `start`, with the reader for the channel's
 * plugin, which must be the slot's. The stream takes over the channel.
 */
extern Stream *stream_open(Channel *channel, const char *slot, XLogRecPtr start,
						   const TableFilter *filter);
extern void stream_close(Stream *stream);

/* Whether the stream already delivers everything in `filter`. */
extern bool stream_covers(const Stream *stream, const TableFilter *filter);

/* False if nothing more has arrived. Then wait for the latch and the channel's socket. */
extern bool stream_next(Stream *stream, Change *change);

/* Frees what a huge last change took. Returns whether libpq still keeps as much. */
extern bool stream_release_change(Stream *stream);
extern const Channel *stream_channel(const Stream *stream);

/*
 * Lets the slot move to `lsn`, never back, and tells the channel's process that we are alive. It
 * asks for a keepalive in return, which is how a busy one shows its progress.
 */
extern void stream_confirm(Stream *stream, XLogRecPtr lsn);

#endif
