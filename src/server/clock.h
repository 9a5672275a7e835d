/*
 * The monotonic clock, for timeouts and back-off, which setting the time of day must not stretch or
 * cut short. What is shown to a user, stored, or compared with a commit time is a TimestampTz.
 */
#ifndef PGLSN_CLOCK_H
#define PGLSN_CLOCK_H

#include <limits.h>
#include <time.h>

/* Microseconds since some moment in the past. */
typedef int64 Instant;

#define INSTANT_NEVER PG_INT64_MAX

static inline Instant
clock_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (Instant) now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static inline Instant
clock_after(Instant instant, int64 milliseconds)
{
	Assert(instant != INSTANT_NEVER);
	return instant + milliseconds * 1000;
}

/* Rounded up, so that a wait of this length reaches the deadline; 0 once it has passed. */
static inline long
clock_ms_until(Instant deadline)
{
	int64 left = deadline - clock_now();

	return left > 0 ? (long) Min((left - 1) / 1000 + 1, INT_MAX) : 0;
}

#endif
