/*
 * Exponential back-off with jitter.
 */
#ifndef PGLSN_COMMON_BACKOFF_H
#define PGLSN_COMMON_BACKOFF_H

#include <stdint.h>
#include <stdlib.h>

#define BACKOFF_FIRST_MS 100

/* The wait after so many failures in a row: between half and all of a doubling step. */
static inline int
backoff_ms(int failures, int most_ms, uint32_t noise)
{
	int64_t step;

	if (failures <= 0)
		return 0;
	step = (int64_t) BACKOFF_FIRST_MS << (failures < 20 ? failures - 1 : 20);
	if (step > most_ms)
		step = most_ms;
	return (int) (step - noise % (step / 2 + 1));
}

/* backoff_ms() in microseconds, with jitter from random(). */
static inline int64_t
backoff_us(int failures, int most_ms)
{
	return INT64_C(1000) * backoff_ms(failures, most_ms, (uint32_t) random());
}

#endif
