/*
 * Gives the decoder this server's WAL, many pages at a time, and waits when there is no more.
 *
 * Invariant: it reads only what is flushed and, for a failover slot, what
 * synchronized_standby_slots have. Otherwise Kafka could get an event whose transaction a crash or
 * a failover then takes back. For example, the WAL is flushed to 0/90, and the standby has 0/50. A
 * commit at 0/70 is not read until the standby has 0/90: were the standby promoted now, that commit
 * would never have happened.
 *
 * To wake the decoder costs the committing session time, so how it sleeps depends on the load:
 *
 *   it has caught up, and       it sleeps until
 *   nothing is being written    any commit in its database, or for a second
 *   WAL keeps coming            a commit that probably has events (server/wakeup.h); at most 5 ms
 *   some WAL is not flushed     the same, for three times wal_writer_delay, since no process
 *                               announces the flush of an asynchronous commit
 *   the standbys lack the WAL   one of them confirms
 */
#ifndef PGLSN_DECODER_WAL_READER_H
#define PGLSN_DECODER_WAL_READER_H

#include "access/xlogreader.h"

#include "decoder/relay_link.h"

typedef struct WalReader
{
	RelayLink *link;
	XLogRecPtr flushed;
	XLogRecPtr readable;
	XLogRecPtr inserted; /* when last looked at, and since when */
	Instant inserted_at;
	char *chunk;
	XLogRecPtr chunk_start;
	XLogRecPtr chunk_end;
} WalReader;

extern void wal_reader_init(WalReader *reader, RelayLink *link);

/* The work of an XLogPageReadCB: fills in at least `needed` bytes, and returns how many. */
extern int wal_reader_read_page(WalReader *reader, XLogReaderState *state, XLogRecPtr page,
								int needed, char *into);

#endif
