/*
 * What a relay and its snapshot worker share: a segment of dynamic shared memory, with a
 * SnapshotExchange and then a queue in each direction. Both are the same library, so it has no
 * version.
 *
 * The worker answers each SnapshotRequest with one message, and ends when the relay lets go. That
 * is empty if it read nothing, and otherwise a chunk, built as in server/packing.h:
 *
 *   transaction 64, is last 8, fields 32, rows 32, each row (CHUNK_ROW_ flags 8, the id of the
 *   event that it is a retry of or null, a value for each field)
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

typedef struct SnapshotExchange
{
	Oid database;
	int64 job;
} SnapshotExchange;

typedef struct SnapshotRequest
{
	int most_rows;			/* none has it only note the progress */
	uint64 delivered_chunk; /* the last, or 0 if there has been none since the last request */
	int64 delivered_rows;
} SnapshotRequest;

#define SNAPSHOT_EXCHANGE_SIZE                                                                     \
	(MAXALIGN(sizeof(SnapshotExchange)) + SNAPSHOT_REQUESTS_SIZE + SNAPSHOT_ANSWERS_SIZE)

static inline void *
snapshot_requests(SnapshotExchange *exchange)
{
	return (char *) exchange + MAXALIGN(sizeof(SnapshotExchange));
}

static inline void *
snapshot_answers(SnapshotExchange *exchange)
{
	return (char *) snapshot_requests(exchange) + SNAPSHOT_REQUESTS_SIZE;
}

#endif
