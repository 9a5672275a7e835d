/*
 * Bytes that are added at one end and taken from the other, in malloc's memory.
 */
#ifndef PGLSN_COMMON_BYTE_QUEUE_H
#define PGLSN_COMMON_BYTE_QUEUE_H

#include "common/bytes.h"

/* All zeros is an empty one. */
typedef struct ByteQueue
{
	char *data;
	size_t start;
	size_t end;
	size_t capacity;
	bool out_of_memory; /* an addition was lost */
} ByteQueue;

static inline Bytes
byte_queue_contents(const ByteQueue *queue)
{
	return queue->data ? (Bytes){queue->data + queue->start, queue->end - queue->start}
					   : NULL_BYTES;
}

static inline size_t
byte_queue_length(const ByteQueue *queue)
{
	return queue->end - queue->start;
}

/*
 * Returns room for `length` more bytes at the end, or NULL if there is no memory. It may move the
 * contents. The caller writes there, and then adds the number of bytes written to `end`.
 */
extern char *byte_queue_reserve(ByteQueue *queue, size_t length);

/* Takes bytes off the front. They stay readable until the next reserve or trim. */
extern void byte_queue_consume(ByteQueue *queue, size_t length);

/* Gives back the memory that one large message called for. */
extern void byte_queue_trim(ByteQueue *queue);
extern void byte_queue_free(ByteQueue *queue);

typedef enum Transfer
{
	TRANSFER_SOME,
	TRANSFER_NONE,	/* it would have had to wait */
	TRANSFER_CLOSED /* or broken, or out of memory */
} Transfer;

/* One system call each, on a socket that does not block. */
extern Transfer byte_queue_receive(ByteQueue *queue, int socket);
extern Transfer byte_queue_send(ByteQueue *queue, int socket);

#endif
