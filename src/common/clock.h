/*
 * The monotonic clock, for timeouts and back-off, which setting the time of day must not stretch or
 * cut short. What is shown to a user, stored, or compared with a commit time is a TimestampTz.
 */
#ifndef PGLSN_COMMON_CLOCK_H
#define PGLSN_COMMON_CLOCK_H

#include <limits.h>
#include <stdint.h>
#include <time.h>

/* Microseconds. A reading is never near 0, so 0 can stand for long ago. */
typedef int64_t Instant;

#define INSTANT_NEVER INT64_MAX
#define MILLISECONDS(count) (INT64_C(1000) * (int64_t) (count))
#define SECONDS(count) (INT64_C(1000000) * (int64_t) (count))

static inline Instant
clock_now(void)
{
	const int64_t a_year = SECONDS(365 * 86400);
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return a_year + SECONDS(now.tv_sec) + now.tv_nsec / 1000;
}

/* The time of day in milliseconds since 1970, as Kafka's timestamps and tokens' expiries are. */
static inline int64_t
clock_wall_ms(void)
{
	struct timespec wall;

	clock_gettime(CLOCK_REALTIME, &wall);
	return (int64_t) wall.tv_sec * 1000 + wall.tv_nsec / 1000000;
}

static inline Instant
clock_after(Instant instant, int64_t milliseconds)
{
	return instant + MILLISECONDS(milliseconds);
}

/* Rounded up, so that a wait of this length reaches the deadline; 0 once it has passed. */
static inline long
clock_ms_until(Instant deadline)
{
	int64_t left = deadline - clock_now();

	return left <= 0 ? 0 : left < MILLISECONDS(INT_MAX) ? (long) ((left - 1) / 1000 + 1) : INT_MAX;
}

#endif
