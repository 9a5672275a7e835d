#include "postgres.h"

#include "utils/memutils.h"

#include "relay/deliver/tickets.h"

#define FIRST_CAPACITY 1024

static void *
resized(void *array, size_t size)
{
	return array ? repalloc_huge(array, size) : MemoryContextAllocHuge(TopMemoryContext, size);
}

static void
grow(Tickets *tickets)
{
	uint32 capacity = Max(2 * tickets->capacity, FIRST_CAPACITY);

	tickets->events = resized(tickets->events, capacity * sizeof(Event *));
	tickets->spare = resized(tickets->spare, capacity * sizeof(uint32));
	for (uint32 ticket = tickets->capacity; ticket < capacity; ticket++)
	{
		tickets->events[ticket] = NULL;
		tickets->spare[capacity - 1 - ticket] = ticket;
	}
	tickets->capacity = capacity;
}

uint32
tickets_issue(Tickets *tickets, Event *event)
{
	uint32 ticket;

	if (tickets->issued == tickets->capacity)
		grow(tickets);
	ticket = tickets->spare[tickets->capacity - ++tickets->issued];
	tickets->events[ticket] = event;
	return ticket;
}

Event *
tickets_redeem(Tickets *tickets, uint32 ticket)
{
	Event *event = tickets_find(tickets, ticket);

	if (event)
	{
		tickets->events[ticket] = NULL;
		tickets->spare[tickets->capacity - tickets->issued--] = ticket;
	}
	return event;
}

void
tickets_void_all(Tickets *tickets)
{
	for (uint32 ticket = 0; tickets->issued > 0; ticket++)
		tickets_redeem(tickets, ticket);
}
