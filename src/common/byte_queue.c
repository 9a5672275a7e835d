/*
 * The buffers at both ends of the socket between a relay and its sender. The contents always lie in
 * one piece, so a message can be read where it is. Running out of memory only sets a flag, since
 * the relay and the sender deal with that in different ways.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/byte_queue.h"

#define RECEIVE_BYTES (256 * 1024)
#define KEPT_BYTES (4 * 1024 * 1024)

char *
byte_queue_reserve(ByteQueue *queue, size_t length)
{
	size_t held = byte_queue_length(queue);

	if (queue->capacity - queue->end < length && queue->start > 0)
	{
		memmove(queue->data, queue->data + queue->start, held);
		queue->start = 0;
		queue->end = held;
	}
	if (queue->capacity - queue->end < length)
	{
		size_t capacity = 2 * held + length;
		char *data = realloc(queue->data, capacity);

		if (!data)
		{
			queue->out_of_memory = true;
			return NULL;
		}
		queue->data = data;
		queue->capacity = capacity;
	}
	return queue->data + queue->end;
}

void
byte_queue_consume(ByteQueue *queue, size_t length)
{
	if ((queue->start += length) == queue->end)
		queue->start = queue->end = 0;
}

void
byte_queue_trim(ByteQueue *queue)
{
	if (queue->end == 0 && queue->capacity > KEPT_BYTES)
		byte_queue_free(queue);
}

void
byte_queue_free(ByteQueue *queue)
{
	free(queue->data);
	*queue = (ByteQueue){.out_of_memory = queue->out_of_memory};
}

static Transfer
transfer_of(ssize_t result)
{
	if (result > 0)
		return TRANSFER_SOME;
	return result < 0 && (errno == EAGAIN || errno == EINTR) ? TRANSFER_NONE : TRANSFER_CLOSED;
}

Transfer
byte_queue_receive(ByteQueue *queue, int socket)
{
	char *room = byte_queue_reserve(queue, RECEIVE_BYTES);
	ssize_t length = room ? recv(socket, room, RECEIVE_BYTES, MSG_DONTWAIT) : 0;

	if (length > 0)
		queue->end += (size_t) length;
	return transfer_of(length);
}

Transfer
byte_queue_send(ByteQueue *queue, int socket)
{
	Bytes waiting = byte_queue_contents(queue);
	ssize_t length;
	Transfer result;

	if (waiting.length == 0)
		return TRANSFER_NONE;
	length = send(socket, waiting.data, waiting.length, MSG_DONTWAIT | MSG_NOSIGNAL);
	if ((result = transfer_of(length)) == TRANSFER_SOME)
		byte_queue_consume(queue, (size_t) length);
	byte_queue_trim(queue);
	return result;
}
