/*
 * A doubly linked list whose links lie in its members. All zeros is an empty list, and a link that
 * is on no list.
 */
#ifndef PGLSN_COMMON_CHAIN_H
#define PGLSN_COMMON_CHAIN_H

#include <assert.h>

#include "common/bytes.h"

/*
 * A failed assertion costs the sender only a restart, so its own are always on. In a server process
 * one would restart every session, so there they follow the server's build.
 */
#ifdef POSTGRES_H
#define CHAIN_ASSERT Assert
#else
#define CHAIN_ASSERT assert
#endif

typedef struct ChainLink
{
	struct ChainLink *previous;
	struct ChainLink *next;
} ChainLink;

typedef struct Chain
{
	ChainLink *first;
	ChainLink *last;
	size_t length;
} Chain;

static inline void *
chain_container(const ChainLink *link, size_t offset)
{
	return link ? (char *) link - offset : NULL;
}

/* The struct that holds a link, or NULL for no link. */
#define CHAIN_MEMBER(type, field, link) ((type *) chain_container(link, offsetof(type, field)))

/*
 * Whether the link is on this list. It cannot tell two lists apart, so a link must serve only one.
 */
static inline bool
chain_has(const Chain *chain, const ChainLink *link)
{
	return link->previous || chain->first == link;
}

static inline void
chain_append(Chain *chain, ChainLink *link)
{
	CHAIN_ASSERT(!chain_has(chain, link));
	*link = (ChainLink){.previous = chain->last};
	*(chain->last ? &chain->last->next : &chain->first) = link;
	chain->last = link;
	chain->length++;
}

static inline void
chain_prepend(Chain *chain, ChainLink *link)
{
	CHAIN_ASSERT(!chain_has(chain, link));
	*link = (ChainLink){.next = chain->first};
	*(chain->first ? &chain->first->previous : &chain->last) = link;
	chain->first = link;
	chain->length++;
}

static inline void
chain_remove(Chain *chain, ChainLink *link)
{
	CHAIN_ASSERT(chain_has(chain, link));
	*(link->previous ? &link->previous->next : &chain->first) = link->next;
	*(link->next ? &link->next->previous : &chain->last) = link->previous;
	*link = (ChainLink){0};
	chain->length--;
}

#endif
