/*
 * Runs a call that blocks on a thread of its own, so that the sender's loop never waits for Kafka.
 *
 * Repeating a call with a short timeout is no substitute. The stages of librdkafka's transactional
 * calls share one slot for their results, so the late result of one stage is taken for that of the
 * next, and a commit can seem done when it is not.
 *
 * An errand is never cancelled: the sender exits without waiting for its threads.
 */
#ifndef PGLSN_ERRAND_H
#define PGLSN_ERRAND_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct Errand
{
	void (*run)(void *argument);
	void *argument;
	bool started;
	atomic_bool returned;
} Errand;

/* The argument belongs to the errand until errand_ends() is true. */
extern void errand_start(Errand *errand, void (*run)(void *), void *argument);

/* True once for each start, when the call has returned. */
extern bool errand_ends(Errand *errand);

/* For a call whose end is of no interest. */
extern void errand_send_off(void *(*run)(void *), void *argument);

/* The pipe that wakes the loop. An errand that returns writes to it, and so does librdkafka. */
extern void errand_open_pipe(void);
extern int errand_pipe_for_reading(void);
extern int errand_pipe_for_writing(void);
extern void errand_drain_pipe(void);

#endif
