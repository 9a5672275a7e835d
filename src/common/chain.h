/*
 * A doubly linked list whose links lie in its members. All zeros is an empty list, and a link that
 * is on no list.
 */
#ifndef PGLSN_COMMON_CHAIN_H
#define PGLSN_COMMON_CHAIN_H

#include <assert.h>

#include "common/bytes.h"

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

/* For a link that is only ever on this list. */
static inline bool
chain_has(const Chain *chain, const ChainLink *link)
{
	return link->previous || chain->first == link;
}

static inline void
chain_append(Chain *chain, ChainLink *link)
{
	assert(!chain_has(chain, link));
	*link = (ChainLink){.previous = chain->last};
	*(chain->last ? &chain->last->next : &chain->first) = link;
	chain->last = link;
	chain->length++;
}

static inline void
chain_remove(Chain *chain, ChainLink *link)
{
	assert(chain_has(chain, link));
	*(link->previous ? &link->previous->next : &chain->first) = link->next;
	*(link->next ? &link->next->previous : &chain->last) = link->previous;
	*link = (ChainLink){0};
	chain->length--;
}

#endif
