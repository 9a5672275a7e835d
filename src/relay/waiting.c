#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"

#include "relay/waiting.h"
#include "server/compat.h"

#define MOST_EVENTS 4
#define SENDER_EVENT 2

static WaitEventSet *
make_set(pgsocket sender, pgsocket stream)
{
	WaitEventSet *set = compat_wait_event_set(MOST_EVENTS);

	AddWaitEventToSet(set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
	if (sender != PGINVALID_SOCKET)
		AddWaitEventToSet(set, WL_SOCKET_READABLE, sender, NULL, NULL);
	if (stream != PGINVALID_SOCKET)
		AddWaitEventToSet(set, WL_SOCKET_READABLE, stream, NULL, NULL);
	return set;
}

void
waiting_sleep(Waiting *waiting, const SenderLink *link, const StreamReader *reader, bool reading,
			  long timeout_ms)
{
	uint64 socket_changes = link->socket_changes + reader->streams_opened;
	pgsocket sender = link->process.socket;
	WaitEvent events[MOST_EVENTS];
	int count;

	for (int i = 0; i < 2 && waiting->socket_changes != socket_changes; i++)
	{
		if (waiting->sets[i])
			FreeWaitEventSet(waiting->sets[i]);
		waiting->sets[i] =
			make_set(sender, i ? stream_channel(reader->stream)->socket : PGINVALID_SOCKET);
	}
	waiting->socket_changes = socket_changes;
	if (sender != PGINVALID_SOCKET)
		ModifyWaitEvent(waiting->sets[reading], SENDER_EVENT,
						WL_SOCKET_READABLE |
							(byte_queue_length(&link->out) > 0 ? WL_SOCKET_WRITEABLE : 0),
						NULL);
	count = WaitEventSetWait(waiting->sets[reading], timeout_ms, events, MOST_EVENTS,
							 PG_WAIT_EXTENSION);
	for (int i = 0; i < count; i++)
		if (events[i].events & WL_LATCH_SET)
			ResetLatch(MyLatch);
}
