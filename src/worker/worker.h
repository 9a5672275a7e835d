/*
 * What every part of a relay asks of its process: whether to stop, and what sessions want of it.
 */
#ifndef PGLSN_WORKER_WORKER_H
#define PGLSN_WORKER_WORKER_H

#include "server/shared.h"

/* Sets report_entry. False if the database has been taken off the list, or has another relay. */
extern bool worker_claim_entry(Oid database);

/* Shows which server the settings name. From now on, a change to them makes the relay stop. */
extern void worker_note_settings(void);

/* Tells the launcher that this relay ends in an error with this SQLSTATE. */
extern void worker_note_failure(int code);

/* Handles signals. True once the relay should make way for another, or the server is stopping. */
extern bool worker_must_stop(void);

/* Has the relay stop as it does when the settings change. */
extern void worker_make_way(void);

/* For waits with nothing to wind down: exits if it must stop. */
extern void worker_idle(void);
extern void worker_sleep(int milliseconds);

/* Whether another database's relay lacks a background worker. If so, the caller must free one. */
extern bool worker_claim_wish_for_worker(void);

/* The controls as of the last worker_must_stop(). */
extern const RelayControl *worker_control(void);

/* Locks and returns the live controls; release them with shared_unlock(). */
extern RelayControl *worker_lock_control(void);

#endif
