/*
 * How large a batch may be. A topic's limit is unknown until a broker refuses a batch for its size;
 * each producer after such a refusal gets half the size that failed.
 */
#ifndef PGLSN_BATCHING_H
#define PGLSN_BATCHING_H

#include "relay/buffer.h"

typedef struct Batching
{
	size_t limit;	/* of the present producer */
	size_t refused; /* bytes in its refused batches of several events */
} Batching;

/* The most that an event can take of a batch. */
extern size_t batching_most_bytes(const Event *event);

/* Takes an event that was refused for size. False if it had the batch to itself. */
extern bool batching_blame_batch(Batching *batching, const Event *event);

/* The size for the next producer, or 0 if no batch was refused. */
extern int batching_smaller_size(const Batching *batching);

#endif
