/*
 * Keeps a relay that fails again and again from looking healthy between its tries.
 *
 * A new relay connects to Kafka within milliseconds, and may then wait for seconds before it meets
 * the row that its predecessor failed on. If it said `streaming` meanwhile, a health check would
 * pass half of the time. So after a failure the state stays `retrying` or `blocked`, with its
 * cause, until the relay has shown both of these:
 *
 * - It is past the place of the failure. It has confirmed all the WAL that there was when it began
 *   to work. With a long backlog it is enough to have worked for 30 seconds, and to have confirmed
 *   more than the failed relay had read. A relay without brokers confirms no event, so it need only
 *   have read that WAL, or have run for 30 seconds.
 * - It has outlasted its predecessor, if that one too followed a failure and failed soon. This is
 *   for causes that lie in no row, such as a proxy that cuts each connection after five seconds.
 *
 * After a single failure with no backlog, the state is therefore healthy again within a second.
 */
#ifndef PGLSN_WORKER_PROBATION_H
#define PGLSN_WORKER_PROBATION_H

#include "server/shared.h"

/* This relay ends in an error, or has lost its sender. */
extern void probation_note_failure(SharedRelay *entry);

/* A new relay has settings with this digest. A person may have asked for it with restart(). */
extern void probation_note_start(SharedRelay *entry, uint64 settings, bool was_asked_for);

/* The relay has taken a turn of its main loop. */
extern void probation_note_reading(void);

/* Whether the last failure must stay on view. */
extern bool probation_applies(SharedRelay *entry);

/* The relay knows of nothing that is wrong. Ends the probation if it has been served. */
extern void probation_note_working(SharedRelay *entry, bool can_deliver);

/* The relay pauses, or waits for a person, so no try is to follow. */
extern void probation_end(SharedRelay *entry);

#endif
