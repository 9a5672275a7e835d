/*
 * What the sender has to tell the relay, in order.
 */
#ifndef PGLSN_SENDER_DISPATCH_REPLIES_H
#define PGLSN_SENDER_DISPATCH_REPLIES_H

#include "common/protocol.h"

#define REPLIES_MOST_TICKETS 4096

typedef struct Replies
{
	ByteQueue out;
	size_t ticket_count;
	uint32_t tickets[REPLIES_MOST_TICKETS]; /* delivered, packed, and not in `out` yet */
} Replies;

extern void replies_add(Replies *replies, const Message *message);
extern void replies_add_delivery(Replies *replies, uint32_t ticket);

/* Puts the deliveries that have gathered into `out`. */
extern void replies_flush(Replies *replies);

#endif
