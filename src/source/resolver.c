/*
 * The lookup runs on a thread that touches nothing of the server's. Whichever side is the last to
 * be done with it frees it.
 */
#include "postgres.h"

#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "common/clock.h"
#include "server/workers.h"
#include "source/resolver.h"
#include "server/problem.h"

typedef struct Lookup
{
	atomic_int users;
	int error;
	struct addrinfo *found;
	char host[FLEXIBLE_ARRAY_MEMBER];
} Lookup;

static void
let_go(Lookup *lookup)
{
	if (atomic_fetch_sub(&lookup->users, 1) > 1)
		return;
	if (lookup->found)
		freeaddrinfo(lookup->found);
	free(lookup);
}

static void *
look_up(void *argument)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
	Lookup *lookup = argument;

	lookup->error = getaddrinfo(lookup->host, NULL, &hints, &lookup->found);
	let_go(lookup);
	return NULL;
}

static Lookup *
start(const char *host)
{
	Lookup *lookup = calloc(1, sizeof(Lookup) + strlen(host) + 1);
	sigset_t all, before;
	pthread_t thread;
	int error;

	if (!lookup)
		PROBLEM_RAISE(OUT_OF_MEMORY);
	strcpy(lookup->host, host);
	atomic_init(&lookup->users, 2);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(&thread, NULL, look_up, lookup);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (error)
	{
		free(lookup);
		PROBLEM_RAISE(NO_RESOLVER_THREAD, strerror(error));
	}
	pthread_detach(thread);
	return lookup;
}

static List *
await_addresses(Lookup *lookup, Instant deadline, void (*idle)(void), const char **problem)
{
	List *addresses = NIL;

	for (long nap = 1; atomic_load(&lookup->users) > 1; nap = Min(2 * nap, 100))
	{
		if (clock_now() > deadline)
		{
			*problem = "no answer";
			return NIL;
		}
		workers_nap(nap);
		idle();
	}
	*problem = gai_strerror(lookup->error);
	for (const struct addrinfo *each = lookup->found; each; each = each->ai_next)
	{
		char text[NI_MAXHOST];

		if (getnameinfo(each->ai_addr, each->ai_addrlen, text, sizeof(text), NULL, 0,
						NI_NUMERICHOST) == 0)
			addresses = lappend(addresses, pstrdup(text));
	}
	return addresses;
}

List *
resolver_find(const char *host, int timeout_ms, void (*idle)(void), const char **problem)
{
	Lookup *volatile lookup = start(host);
	List *volatile addresses = NIL;

	PG_TRY();
	{
		addresses = await_addresses(lookup, clock_after(clock_now(), timeout_ms), idle, problem);
	}
	PG_FINALLY();
	{
		let_go(lookup);
	}
	PG_END_TRY();
	return addresses;
}
