/*
 * Runs one of librdkafka's transactional calls on a thread of its own, so that the relay can wait
 * for it in short slices. Private to this folder.
 *
 * Repeating a call with a short timeout would be simpler, but is not safe. The stages of a call
 * share one slot for their results, so the late result of one stage is taken for that of the next,
 * and a commit can seem done when it is not.
 *
 * A call polls the client, so callbacks may run on its thread. They do so only while the relay's
 * own thread is inside call_await().
 */
#ifndef PGLSN_CALL_H
#define PGLSN_CALL_H

#include <librdkafka/rdkafka.h>
#include <pthread.h>

typedef rd_kafka_error_t *(*CallFunction)(rd_kafka_t *handle, int timeout_ms);

/* Only one call may be under way in a process. */
extern void call_start(CallFunction function, rd_kafka_t *handle, int timeout_ms);
extern bool call_is_using(const rd_kafka_t *handle);

/* True once the call has returned, with its result in *error. */
extern bool call_await(int slice_ms, rd_kafka_error_t **error);

/* Every callback that a poll runs does its work between these two. */
extern void call_enter_callback(void);
extern void call_leave_callback(void);

/* Starts a thread that takes none of the process's signals. */
extern bool call_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
