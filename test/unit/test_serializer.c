/* How much encoding the sender does before it turns to the relay again. */
#include "sender/dispatch/serializer.h"
#include "unit.h"
#include "model_kafka.h"

/* Two records that nest in each other, so a deep payload can be read in very many ways. */
static const char twins[] =
	"{\"type\":\"record\",\"name\":\"A\",\"fields\":[{\"name\":\"a\",\"type\":[\"A\","
	"{\"type\":\"record\",\"name\":\"B\",\"fields\":[{\"name\":\"a\",\"type\":[\"A\",\"B\"]}]}]}]}";

TEST(serializer_spreads_costly_payloads_over_turns_of_the_loop)
{
	static Config config;
	static Dispatch dispatch = {.config = &config, .now = SECONDS(1)};
	static Topic topic = {.name = "orders"};
	char payload[400] = "", problem[100];
	Unserialized unserialized = {.serialization = SERIALIZE_AVRO};
	HeldRecord record = {.topic = &topic, .unserialized = &unserialized};
	Subject *subject = topics_find_subject(&topic, 0, false, false, NULL_BYTES);
	int misfits = 0;

	subject->avro = avro_schema_create();
	subject->is_known = avro_schema_add(subject->avro, twins, problem, sizeof(problem));
	subject->answered_at = dispatch.now;
	subject->before_sequence = 1;
	for (int i = 0; i < 60; i++)
		strcat(payload, "{\"a\":");
	strcat(payload, "1");
	memset(payload + strlen(payload), '}', 60);
	record.message.value = bytes_of(payload);

	while (misfits < 20 && serializer_try(&dispatch, &record) == SERIALIZER_MISFIT)
		misfits++;
	EXPECT(misfits > 0 && serializer_try(&dispatch, &record) == SERIALIZER_LATER);
	dispatch.now++;
	EXPECT(serializer_try(&dispatch, &record) == SERIALIZER_MISFIT);
	model_free_subjects(&topic);
	avro_work_free(&dispatch.serializer.work);
}
