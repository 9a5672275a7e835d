#include <arpa/inet.h>

#include "sender/memory.h"
#include "sender/dispatch/replies.h"

static void
write_message(Replies *replies, const Message *message)
{
	protocol_write(&replies->out, message);
	if (replies->out.out_of_memory)
		memory_exhausted();
}

void
replies_flush(Replies *replies)
{
	Bytes tickets = {(char *) replies->tickets, replies->ticket_count * sizeof(uint32_t)};

	if (tickets.length > 0)
		write_message(replies, &(Message){MESSAGE_DELIVERED, .tickets = tickets});
	replies->ticket_count = 0;
}

void
replies_add(Replies *replies, const Message *message)
{
	replies_flush(replies);
	write_message(replies, message);
}

void
replies_add_delivery(Replies *replies, uint32_t ticket)
{
	replies->tickets[replies->ticket_count++] = htonl(ticket);
	if (replies->ticket_count == REPLIES_MOST_TICKETS)
		replies_flush(replies);
}
