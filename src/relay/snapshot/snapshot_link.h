/*
 * The relay's end of snapshot_exchange.h. Nothing here waits.
 */
#ifndef PGLSN_RELAY_SNAPSHOT_SNAPSHOT_LINK_H
#define PGLSN_RELAY_SNAPSHOT_SNAPSHOT_LINK_H

#include "common/bytes.h"
#include "relay/snapshot/snapshot_exchange.h"

typedef struct SnapshotLink SnapshotLink;

typedef enum SnapshotAnswer
{
	ANSWER_PENDING,
	ANSWER_GIVEN,
	ANSWER_NEVER /* the worker has ended */
} SnapshotAnswer;

/* NULL if no background worker is spare. */
extern SnapshotLink *snapshot_link_open(int64 job);

/* Also done at exit. */
extern void snapshot_link_close(SnapshotLink *link);

/* One at a time. */
extern void snapshot_link_ask(SnapshotLink *link, const SnapshotRequest *request);
extern bool snapshot_link_is_asking(const SnapshotLink *link);

/* The message lasts until the next call. */
extern SnapshotAnswer snapshot_link_receive(SnapshotLink *link, Bytes *message);

#endif
