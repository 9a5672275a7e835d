#include "postgres.h"

#include <signal.h>
#include <time.h>

#include "sender/call.h"

#define NS_PER_MS 1000000L
#define NS_PER_SECOND 1000000000L

/* While a call is under way, the relay's thread holds this except in call_await(). */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool on_call_thread;

static struct
{
	rd_kafka_t *handle; /* NULL between calls */
	CallFunction function;
	int timeout_ms;
	pthread_t thread;
	pthread_cond_t returned;
	bool done;
	rd_kafka_error_t *error;
} call;

bool
call_start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
	sigset_t all, before;
	bool started;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	started = pthread_create(thread, NULL, run, argument) == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return started;
}

static void *
make_call(void *argument)
{
	rd_kafka_error_t *error;

	on_call_thread = true;
	error = call.function(call.handle, call.timeout_ms);
	pthread_mutex_lock(&turn);
	call.error = error;
	call.done = true;
	pthread_cond_signal(&call.returned);
	pthread_mutex_unlock(&turn);
	return NULL;
}

void
call_start(CallFunction function, rd_kafka_t *handle, int timeout_ms)
{
	pthread_condattr_t attributes;

	pthread_condattr_init(&attributes);
	pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
	pthread_cond_init(&call.returned, &attributes);
	pthread_condattr_destroy(&attributes);
	call.function = function;
	call.handle = handle;
	call.timeout_ms = timeout_ms;
	call.done = false;
	pthread_mutex_lock(&turn);
	if (call_start_thread(&call.thread, make_call, NULL))
		return;
	call.handle = NULL;
	pthread_mutex_unlock(&turn);
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
			errmsg("could not start a thread for a Kafka transaction"),
			errhint("Raise the server's limit on processes."));
}

bool
call_is_using(const rd_kafka_t *handle)
{
	return call.handle == handle;
}

bool
call_await(int slice_ms, rd_kafka_error_t **error)
{
	struct timespec until;
	int64 nanoseconds;

	clock_gettime(CLOCK_MONOTONIC, &until);
	nanoseconds = until.tv_nsec + (int64) slice_ms * NS_PER_MS;
	until.tv_sec += nanoseconds / NS_PER_SECOND;
	until.tv_nsec = nanoseconds % NS_PER_SECOND;
	while (!call.done && pthread_cond_timedwait(&call.returned, &turn, &until) == 0)
		continue;
	if (!call.done)
		return false;
	pthread_mutex_unlock(&turn);
	pthread_join(call.thread, NULL);
	pthread_cond_destroy(&call.returned);
	call.handle = NULL;
	*error = call.error;
	return true;
}

void
call_enter_callback(void)
{
	if (on_call_thread)
		pthread_mutex_lock(&turn);
}

void
call_leave_callback(void)
{
	if (on_call_thread)
		pthread_mutex_unlock(&turn);
}
