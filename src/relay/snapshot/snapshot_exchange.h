/*
 * What passes between a relay and its snapshot worker, over a server/worker_link.h whose shared
 * struct is a SnapshotExchange.
 *
 * The worker answers each SnapshotRequest with one message. The message is empty if the worker read
 * nothing. Otherwise it is a chunk, built as in server/packing.h (numbers are widths in bits):
 *
 *   the id of the transaction that will commit the chunk's mark 64, is last 8, fields 32, rows 32
 *   each row: CHUNK_ROW_ flags 8, the id of the event that it is a retry of or null, its values
 */
#ifndef PGLSN_RELAY_SNAPSHOT_SNAPSHOT_EXCHANGE_H
#define PGLSN_RELAY_SNAPSHOT_SNAPSHOT_EXCHANGE_H

#define SNAPSHOT_REQUESTS_SIZE 1024
#define SNAPSHOT_ANSWERS_SIZE (512 * 1024)

/* A chunk ends with the row that takes it beyond this. */
#define CHUNK_BYTES (384 * 1024)

#define CHUNK_ROW_EXISTS 1
#define CHUNK_ROW_OVERSIZED 2 /* it has nothing but its key */
#define CHUNK_ROW_MISFIT 4	  /* likewise, and the table can have no such key */
#define CHUNK_ROW_DELETES 8	  /* see ReadRow.is_retry */

typedef struct SnapshotExchange
{
	int64 job;
} SnapshotExchange;

typedef struct SnapshotRequest
{
	int most_rows; /* with 0 the worker reads nothing, and only notes the progress */

	/* The last chunk that was delivered since the previous request, or 0; and the rows in all. */
	uint64 delivered_chunk;
	int64 delivered_rows;
} SnapshotRequest;

#endif
