/*
 * Some rows of a snapshot, and the changes that bring them up to their mark. It does no I/O;
 * snapshots.h has the method.
 *
 * The rows were read at some unknown moment between the request for them and their mark. The stream
 * has every change in that time, in order, so the last change to a key says what the key holds at
 * the mark, whether or not the rows already show it. A key with no change is as it was read.
 *
 * A change never adds a row to the chunk: the stream has sent that row itself.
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
	bool is_spoilt; /* the changes cannot be applied or are too many; read the rows again */

	/* Once its rows have come */
	uint64 xid; /* of the transaction that commits its mark */
	bool is_last;
	int field_count;
	int row_count;
	ChunkRow *rows;
	MemoryContext row_context; /* NULL after chunk_free_rows() */

	/*
	 * At its mark, as lists of texts: the keys that are about to get a delete for lack of a row,
	 * and, if there are any, the keys of the rows that were written since the request.
	 */
	List *extra_keys;
	List *written_keys;

	/* From its mark on */
	XLogRecPtr commit_lsn;
	Instant sent_at;
	int unsettled; /* how many of its events are neither delivered nor dead letters yet */
	int rows_sent;
	size_t record_bytes;
} Chunk;

/* Call it before the rows are asked for. */
extern Chunk *chunk_create(int64 job, Oid table);
extern void chunk_free(Chunk *chunk);

/* For a sent chunk whose mark will not come again. What is left only counts its events. */
extern void chunk_free_rows(Chunk *chunk);

/* Copies a message as in snapshot_exchange.h. */
extern void chunk_take_rows(Chunk *chunk, Bytes message);

extern void chunk_note_change(Chunk *chunk, const Captured *captured, const CapturedChange *change);

/* Call it once, at the mark. Afterwards the rows are those of the mark, or the chunk is spoilt. */
extern void chunk_bring_up_to_date(Chunk *chunk, const Captured *captured);

#endif
