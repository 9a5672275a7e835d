/* What a sender says, cut as the first byte says. Each message must be written back as it came. */
#include <assert.h>
#include <stdlib.h>

#include "common/protocol.h"
#include "sender/kafka/statistics.h"

extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void
check_message(const Message *message, Bytes original)
{
	ByteQueue out = {0};

	if (message->type == MESSAGE_HELLO && message->hello.protocol != PROTOCOL_VERSION)
		return;
	assert(message->type < MESSAGE_CONFIGURE);
	protocol_write(&out, message);
	assert(bytes_equal(byte_queue_contents(&out), original));
	byte_queue_free(&out);
}

/* A broker chooses its name, and that must not make the relay distrust its sender. */
static void
check_statistics(const uint8_t *data, size_t size)
{
	char *json = strndup((const char *) data, size);
	BrokerStats brokers[MAX_BROKERS];
	ByteQueue queue = {0};
	bool any_up = false;
	int count = statistics_read_brokers(json, brokers, 0, &any_up);

	for (int i = 0; i < count; i++)
	{
		Message message = {MESSAGE_BROKER, .broker = {(uint32_t) i, (uint32_t) count, brokers[i]}};
		Reading reading;

		protocol_write(&queue, &message);
		reading = protocol_read(&queue, TO_RELAY, &message);
		assert(reading == READ_MESSAGE);
	}
	byte_queue_free(&queue);
	free(json);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	Reading reading = READ_INCOMPLETE;
	ByteQueue in = {0};

	check_statistics(data, size);
	for (size_t at = 1, length; at < size && reading == READ_INCOMPLETE; at += length)
	{
		Message message;
		Bytes before;

		length = size - at < data[0] + 1U ? size - at : data[0] + 1U;
		memcpy(byte_queue_reserve(&in, length), data + at, length);
		in.end += length;
		while (before = byte_queue_contents(&in),
			   (reading = protocol_read(&in, TO_RELAY, &message)) == READ_MESSAGE)
			check_message(&message, (Bytes){before.data, before.length - byte_queue_length(&in)});
	}
	byte_queue_free(&in);
	return 0;
}
