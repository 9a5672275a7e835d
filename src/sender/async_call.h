/*
 * Runs a call that blocks on a thread of its own, so that the sender's loop never waits for Kafka.
 *
 * A request, such as a Lookup, has an AsyncCall among its fields. From the start until
 * async_call_ends() is true, the rest of the request belongs to the thread, and the loop must not
 * touch it. That is all the locking there is.
 *
 * Repeating a call with a short timeout is no substitute for a thread. The stages of librdkafka's
 * transactional calls share one slot for their results, so the late result of one stage is taken
 * for that of the next, and a commit can seem done when it is not.
 *
 * A call is never cancelled: the sender exits without waiting for its threads.
 */
#ifndef PGLSN_SENDER_ASYNC_CALL_H
#define PGLSN_SENDER_ASYNC_CALL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct AsyncCall
{
	void (*run)(void *argument);
	void *argument;
	bool started;
	atomic_bool returned;
} AsyncCall;

/* Starts run(argument). The call must not be under way already. */
extern void async_call_start(AsyncCall *call, void (*run)(void *), void *argument);

/*
 * True once for each start, when the function has returned. False for a call that is not started.
 */
extern bool async_call_ends(AsyncCall *call);

/* Runs a function on a thread that nobody waits for, as to close a client. */
extern void async_call_send_off(void *(*run)(void *), void *argument);

/* The pipe that wakes the loop. A call that returns writes to it, and so does librdkafka. */
extern void async_call_open_pipe(void);
extern int async_call_pipe_for_writing(void);

/*
 * Waits until the pipe is written to, or for `events` on `socket` unless that is negative. Returns
 * the events that came.
 */
extern short async_call_wait(int socket, short events, int64_t microseconds);

#endif
