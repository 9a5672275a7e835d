/*
 * Runs a call that blocks on another thread, which wakes the sender's loop through a pipe when it
 * returns. Each call gets a new, detached thread. Calls are rare enough for that: a few for each
 * Kafka transaction or new topic, and none for a record.
 */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "sender/async_call.h"

static int ends[2];

static _Noreturn void
give_up(const char *action)
{
	perror(action);
	_exit(EXIT_FAILURE);
}

void
async_call_send_off(void *(*run)(void *), void *argument)
{
	pthread_t thread;

	if ((errno = pthread_create(&thread, NULL, run, argument)) != 0)
		give_up("could not start a thread");
	pthread_detach(thread);
}

static void *
run_and_wake(void *argument)
{
	AsyncCall *call = argument;

	call->run(call->argument);
	atomic_store(&call->returned, true);
	if (write(ends[1], "", 1) < 0 && errno != EAGAIN)
		give_up("could not write to a pipe");
	return NULL;
}

void
async_call_start(AsyncCall *call, void (*run)(void *), void *argument)
{
	assert(!call->started);
	call->run = run;
	call->argument = argument;
	call->started = true;
	atomic_store(&call->returned, false);
	async_call_send_off(run_and_wake, call);
}

bool
async_call_ends(AsyncCall *call)
{
	if (!call->started || !atomic_load(&call->returned))
		return false;
	call->started = false;
	return true;
}

void
async_call_open_pipe(void)
{
	if (pipe(ends) != 0 || fcntl(ends[0], F_SETFL, O_NONBLOCK) != 0 ||
		fcntl(ends[1], F_SETFL, O_NONBLOCK) != 0)
		give_up("could not make a pipe");
}

int
async_call_pipe_for_writing(void)
{
	return ends[1];
}

short
async_call_wait(int socket, short events, int64_t microseconds)
{
	struct pollfd watched[] = {{ends[0], POLLIN, 0}, {socket, events, 0}};
	char bytes[256];

	poll(watched, 2, microseconds > 0 ? (int) ((microseconds + 999) / 1000) : 0);
	while (watched[0].revents && read(ends[0], bytes, sizeof(bytes)) == sizeof(bytes))
		continue;
	return watched[1].revents;
}
