/*
 * Where the relay sleeps: on its latch, the sender's socket, and while it can read, the stream's.
 */
#ifndef PGLSN_RELAY_WAITING_H
#define PGLSN_RELAY_WAITING_H

#include "relay/deliver/sender_link.h"
#include "relay/read/stream_reader.h"

typedef struct Waiting
{
	WaitEventSet *sets[2]; /* without and with the stream */
	uint64 socket_changes;
} Waiting;

extern void waiting_sleep(Waiting *waiting, const SenderLink *link, const StreamReader *reader,
						  bool reading, long timeout_ms);

#endif
