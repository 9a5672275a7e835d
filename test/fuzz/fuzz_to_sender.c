/*
 * What a relay says, to a whole sender with the model for Kafka. Random bytes rarely get past the
 * first message, so the input is also read as a list of well-formed messages in any order.
 * The input is the store of records as well.
 */
#include "../unit/model_kafka.h"
#include "common/unpacker.h"
#include "sender/memory.h"

extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void
compose(ByteQueue *out, Unpacker in, SenderMode mode)
{
	static const char payload[255 * 32];
	uint8_t per_day = unpack_uint8(&in) % 4;

	protocol_write(out, &(Message){MESSAGE_CONFIGURE,
								   .configure = {.mode = mode,
												 .new_topics = {per_day > 0, 1, 1, per_day},
												 .hold_rejected = unpack_uint8(&in) & 1,
												 .missing_topic_timeout_ms = unpack_uint8(&in)}});
	while (in.left > 0)
	{
		Message message = {.type = MESSAGE_RECORD + unpack_uint8(&in) % 16};
		uint8_t a = unpack_uint8(&in), b = unpack_uint8(&in);
		char topic = (char) ('0' + a % 7);
		char ends[24] = {[0] = (char) (a / 2 & 0x7F), [7] = (char) b, [15] = (char) a};
		EventId id = {.commit_lsn = b / 16};

		if (message.type == MESSAGE_PROGRESS)
			message.progress = (Progress){a & 1, a & 2, a & 4, a == 255, a & 8};
		else if (message.type == MESSAGE_SKIP)
			message.skip = id;
		else if (message.type == MESSAGE_WATCH)
			message.watched =
				(Watched){{&topic, 1}, .extent = {{ends, (size_t) b % 4 * 8}, b / 4 - 1}};
		else if (message.type == MESSAGE_SKIP_TOPIC || message.type == MESSAGE_UNWATCH)
			message.topic = (Bytes){&topic, 1};
		else if (message.type == MESSAGE_CLAIM || message.type == MESSAGE_WRITE_POSITION)
			message.position = bytes_of("1");
		else if (message.type == MESSAGE_SERIAL)
			message.serial = (SerialRequest){bytes_of("1"), bytes_of(a & 1 ? "1" : NULL)};
		else if (message.type == MESSAGE_SCHEMA)
			message.schema = bytes_of("1");
		else if (message.type == MESSAGE_RECORD || message.type > MESSAGE_SCHEMA)
			message = model_record_message(
				&(RecordMessage){a,
								 id,
								 b,
								 {.topic = {&topic, 1},
								  .key = {a & 8 ? payload : NULL, a & 8 ? 1 : 0},
								  .value = {payload, (size_t) b * (a & 16 ? 32 : 1)},
								  .partition = a / 64 - 1,
								  .kind = b & 4 ? RECORD_OF_CAPTURED_ROW : RECORD_OF_OUTBOX,
								  .key_schema = 1,
								  .value_schema = 1,
								  .serialization = b % 4 == 1	 ? SERIALIZE_JSON_SCHEMA
												   : b % 16 == 2 ? SERIALIZE_OWN_AVRO
																 : 0,
								  .timestamp_ms = a & 32},
								 false});
		protocol_write(out, &message);
	}
}

static void
converse(ByteQueue *in, Bytes store)
{
	Session *session = memory_zeroed(1, sizeof(Session));
	Instant now = SECONDS(1000);
	Message message;

	session->store = store;
	while (protocol_read(in, TO_SENDER, &message) == READ_MESSAGE &&
		   session_take(session, &message))
		for (uint64_t turns = model_random(12); turns > 0; turns--)
		{
			Reading reading;

			session_set_time(session, now += MILLISECONDS(50), model.wall_ms += 50);
			session_work(session);
			model_step();
			while ((reading = protocol_read(&session->dispatch.replies.out, TO_RELAY, &message)) ==
				   READ_MESSAGE)
				continue;
			assert(reading == READ_INCOMPLETE);
		}
	session_wind_up(session);
	model_kill(session);
	byte_queue_free(in);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	Unpacker input = unpacker_of((Bytes){(const char *) data, size});
	uint8_t choice = unpack_uint8(&input);
	ByteQueue in = {0};

	model_reset(choice);
	model.fault_odds = choice & 64 ? 20 : 0;
	model.topics[0].needs_key = model.topics[1].missing = model.topics[2].read_only = true;
	model.controller.refuses_others = choice & 32;
	model.topics[3].batch_bytes = 500;
	model.topics[4].before_ms = 100;
	if (choice % 4 < 3)
		compose(&in, input, choice % 4 ? MODE_EXACTLY_ONCE : MODE_AT_LEAST_ONCE);
	else if (input.left > 0)
	{
		memcpy(byte_queue_reserve(&in, input.left), input.at, input.left);
		in.end += input.left;
	}
	converse(&in, (Bytes){(const char *) data, size});
	return 0;
}
