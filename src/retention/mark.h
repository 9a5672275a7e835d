/*
 * The proof that a row is delivered.
 *
 * A mark is a snapshot, and the end of the WAL just after it was taken. A transaction writes its
 * commit record before any snapshot sees it, so all that the mark saw commits before that place.
 * Once the relay has confirmed the place, those rows are delivered, however long their transaction
 * was open or prepared, and whatever their timestamps say.
 *
 * Only the snapshot's transaction ids are kept, so a mark holds back no vacuum.
 */
#ifndef PGLSN_RETENTION_MARK_H
#define PGLSN_RETENTION_MARK_H

#include "access/transam.h"
#include "datatype/timestamp.h"
#include "utils/snapshot.h"

typedef struct Mark
{
	uint64 number; /* grows with each mark */
	TimestampTz taken_at;
	XLogRecPtr lsn;
	TransactionId xmax; /* it saw none from here on */
	int running_count;
	TransactionId running[FLEXIBLE_ARRAY_MEMBER]; /* nor these, which are sorted */
} Mark;

/* Runs a transaction of its own. The mark is one allocation in TopMemoryContext. */
extern Mark *retention_mark_take(void);

/* Whether the mark saw the transaction that wrote a row which is visible in the snapshot `now`. */
extern bool retention_mark_saw(const Mark *mark, TransactionId writer, Snapshot now);

#endif
