/*
 * Some rows of a snapshot, and the changes that bring them up to their place in the stream. No I/O.
 *
 * The rows are as they were at some moment between the request for them and their mark. The stream
 * has every change in that time, in order. To apply one that the rows already have does no harm,
 * since all later ones follow it.
 */
#ifndef PGLSN_RELAY_SNAPSHOT_CHUNK_H
#define PGLSN_RELAY_SNAPSHOT_CHUNK_H

#include "access/xlogdefs.h"
#include "utils/hsearch.h"

#include "common/clock.h"
#include "route/captured.h"

typedef struct ChunkRow
{
	ReadRow read;
	Bytes original_id; /* of a retry */
} ChunkRow;

typedef struct Chunk
{
	MemoryContext context; /* of all of it */
	int64 job;
	Oid table;

	/* Until its mark */
	MemoryContext change_context;
	HTAB *changes;
	bool is_spoilt; /* the changes cannot be applied, or are too many to keep */

	/* Once its rows have come */
	uint64 xid;
	bool is_last;
	int field_count;
	int row_count;
	ChunkRow *rows;

	/* From its mark on */
	XLogRecPtr commit_lsn;
	Instant sent_at;
	int unsettled; /* of its events */
	int rows_sent;
	size_t record_bytes;
} Chunk;

/* Call it before the rows are asked for. */
extern Chunk *chunk_create(int64 job, Oid table);
extern void chunk_free(Chunk *chunk);

/* Copies a message as in snapshot_exchange.h. */
extern void chunk_take_rows(Chunk *chunk, Bytes message);

extern void chunk_note_change(Chunk *chunk, const Captured *captured, const CapturedChange *change);

/* Applies the changes, unless it is spoilt. */
extern void chunk_bring_up_to_date(Chunk *chunk, const Captured *captured);

#endif
