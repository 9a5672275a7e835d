/*
 * The relay's process. There is one way to recover: on an error it records it and exits, and the
 * launcher starts another, which replays from the slot. It does the same when settings change.
 */
#ifndef PGLSN_WORKER_H
#define PGLSN_WORKER_H

#include "server/shared.h"

extern PGDLLEXPORT void pglsn_kafka_relay_main(Datum database);

/* Handles signals. True once the relay should make way for another, or the server is stopping. */
extern bool worker_must_stop(void);

/* For waits with nothing to wind down: exits if it must stop. */
extern void worker_idle(void);
extern void worker_sleep(int milliseconds);

/* The controls as of the last worker_must_stop(). */
extern const RelayControl *worker_control(void);

/* Locks and returns the live controls; release them with shared_unlock(). */
extern RelayControl *worker_lock_control(void);

/* Raises an error if the server would take the replication connection for a standby. */
extern void worker_refuse_to_be_standby(void);

#endif
