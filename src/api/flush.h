/*
 * Waiting for delivery, as flush() does.
 */
#ifndef PGLSN_API_FLUSH_H
#define PGLSN_API_FLUSH_H

#include "common/clock.h"

/* Whether everything committed so far was delivered or dead-lettered by the deadline. */
extern bool flush_await(Instant deadline);

/* Also waits for the snapshots that send rows after retry_dead_letters() or repair(). */
extern bool flush_await_retries(Instant deadline);

#endif
