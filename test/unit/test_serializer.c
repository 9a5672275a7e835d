/* How much encoding the sender does before it turns to the relay again. */
#include "sender/dispatch/serializer.h"
#include "unit.h"

/* Two records that nest in each other, so a deep payload can be read in very many ways. */
static const char twins[] =
	"{\"type\":\"record\",\"name\":\"A\",\"fields\":[{\"name\":\"a\",\"type\":[\"A\","
	"{\"type\":\"record\",\"name\":\"B\",\"fields\":[{\"name\":\"a\",\"type\":[\"A\",\"B\"]}]}]}]}";

TEST(framing_spreads_costly_payloads_over_turns_of_the_loop)
{
	static Config config;
	static Dispatch dispatch = {.config = &config, .now = SECONDS(1)};
	static Topic topic = {.name = "orders"};
	char payload[400] = "", problem[100];
	Unframed unframed = {.framing = FRAMING_AVRO};
	HeldRecord record = {.topic = &topic, .unframed = &unframed};
	Subject *subject = subjects_find(&topic.subjects, 0, false, false, NULL_BYTES);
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

	while (misfits < 20 && framing_try(&dispatch, &record) == FRAME_MISFIT)
		misfits++;
	EXPECT(misfits > 0 && framing_try(&dispatch, &record) == FRAME_LATER);
	dispatch.now++;
	EXPECT(framing_try(&dispatch, &record) == FRAME_MISFIT);
	subjects_free(&topic.subjects);
	avro_work_free(&dispatch.framer.work);
}
