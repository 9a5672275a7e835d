/*
 * Exponential back-off with jitter.
 */
#ifndef PGLSN_BACKOFF_H
#define PGLSN_BACKOFF_H

#define BACKOFF_FIRST_MS 100

/* The wait after so many failures in a row: between half and all of a doubling step. */
static inline int
backoff_ms(int failures, int most_ms, uint32 noise)
{
	int64 step;

	if (failures <= 0)
		return 0;
	step = Min((int64) BACKOFF_FIRST_MS << Min(failures - 1, 20), most_ms);
	return (int) (step - noise % (step / 2 + 1));
}

#endif
