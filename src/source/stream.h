/*
 * A slot's changes, read without waiting, and the feedback that goes the other way.
 */
#ifndef PGLSN_STREAM_H
#define PGLSN_STREAM_H

#include "source/connection.h"
#include "source/decoder.h"

typedef struct Stream Stream;

/*
 * Streams the transactions that commit at or after `start`, with the decoder for the slot's own
 * plugin. The stream takes over the connection.
 */
extern Stream *stream_open(Connection *connection, const char *slot, XLogRecPtr start,
						   const Interest *interest);
extern void stream_close(Stream *stream);

/* Whether the stream already delivers everything in `interest`. */
extern bool stream_covers(const Stream *stream, const Interest *interest);

/* False if nothing more has arrived. Then wait for stream_socket() to become readable. */
extern bool stream_next(Stream *stream, Change *change);

/* Frees what a huge last change took. Returns whether libpq still keeps as much. */
extern bool stream_release_change(Stream *stream);
extern pgsocket stream_socket(const Stream *stream);

/*
 * Lets the slot move to `lsn`, never back, and tells the walsender that we are alive. It asks for
 * a keepalive in return, which is how a busy walsender shows its progress.
 */
extern void stream_confirm(Stream *stream, XLogRecPtr lsn);

#endif
