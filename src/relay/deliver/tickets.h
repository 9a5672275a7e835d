/*
 * The numbers by which the sender speaks of events. A number is used again once it is answered.
 */
#ifndef PGLSN_RELAY_DELIVER_TICKETS_H
#define PGLSN_RELAY_DELIVER_TICKETS_H

#include "relay/deliver/buffer.h"

/* All zeros is an empty one. */
typedef struct Tickets
{
	Event **events;
	uint32 *spare;
	uint32 capacity;
	uint32 issued; /* in use; the first capacity - issued of `spare` are not */
} Tickets;

extern uint32 tickets_issue(Tickets *tickets, Event *event);

/* NULL unless it is in use. */
static inline Event *
tickets_find(const Tickets *tickets, uint32 ticket)
{
	return ticket < tickets->capacity ? tickets->events[ticket] : NULL;
}

/* The same, and it is then not in use any more. */
extern Event *tickets_redeem(Tickets *tickets, uint32 ticket);
extern void tickets_void_all(Tickets *tickets);

#endif
