#include <assert.h>
#include <errno.h>
#include <fcntl.h>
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
	AsyncCall *errand = argument;

	errand->run(errand->argument);
	atomic_store(&errand->returned, true);
	if (write(ends[1], "", 1) < 0 && errno != EAGAIN)
		give_up("could not write to a pipe");
	return NULL;
}

void
async_call_start(AsyncCall *errand, void (*run)(void *), void *argument)
{
	assert(!errand->started);
	errand->run = run;
	errand->argument = argument;
	errand->started = true;
	atomic_store(&errand->returned, false);
	async_call_send_off(run_and_wake, errand);
}

bool
async_call_ends(AsyncCall *errand)
{
	if (!errand->started || !atomic_load(&errand->returned))
		return false;
	errand->started = false;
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
async_call_pipe_for_reading(void)
{
	return ends[0];
}

int
async_call_pipe_for_writing(void)
{
	return ends[1];
}

void
async_call_drain_pipe(void)
{
	char bytes[256];

	while (read(ends[0], bytes, sizeof(bytes)) == sizeof(bytes))
		continue;
}
