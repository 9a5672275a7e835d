/*
 * Gives the decoder this server's WAL, many pages at a time, and waits when there is no more.
 *
 * It reads only what is flushed and, for a failover slot, what synchronized_standby_slots have.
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
