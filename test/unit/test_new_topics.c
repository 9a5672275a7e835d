/* What each way of writing new_topics means. sql/settings.sql has the ones that are refused. */
#include "postgres.h"

#include "settings/kafka/new_topics.h"
#include "unit.h"

static bool
means(const char *text, const char *expected)
{
	NewTopicsSetting setting;
	const Problem *problem = new_topics_parse(text, &setting);
	const char *found =
		psprintf("%d %d %d", setting.partitions, setting.replicas, setting.most_per_day);

	for (int i = 0; i < list_length(setting.configs); i++)
	{
		const Property *config = list_nth(setting.configs, i);

		found = psprintf("%s %s=%s", found, config->name, config->value);
	}
	found = problem ? problem->detail : setting.enabled ? found : "off";
	if (strcmp(found, expected) != 0)
		printf("%s gives %s\n", text, found);
	return strcmp(found, expected) == 0;
}

TEST(new_topics_as_people_write_it)
{
	static const char *const texts[] = {
		"partitions=6 replication.factor=3 retention.ms=5",
		" partitions = 6 ,replication.factor = 3, retention.ms = 5,",
		"partitions=6;replicas=3;retention.ms=5;",
		"num.partitions=6\r\ndefault.replication.factor=3\r\nretention.ms=5\r\n",
		"partitions: 6\nreplicationFactor: 3\nretentionMs: 5",
		"NUM_PARTITIONS=6\tREPLICATION_FACTOR=3\tRETENTION_MS=5",
		"--create --if-not-exists --partitions 6 \\\n--replication-factor 3 --config retention.ms=5",
		"--partitions=6 --replication-factor=3 --config=retention.ms=5",
		"--partitions '6' --replication-factor 3 --config \"retention.ms=5\"",
		"\"partitions='6' replication.factor=3 retention.ms=5\"",
		"\"topic.creation.default.partitions\": 6, \"topic.creation.default.replication.factor\": "
		"\"3\", \"topic.creation.default.retention.ms\": 5"};

	for (size_t i = 0; i < lengthof(texts); i++)
		EXPECT(means(texts[i], "6 3 100 retention.ms=5"));
}

TEST(new_topics_with_a_list_for_a_value)
{
	const char *both = "2 -1 100 cleanup.policy=compact,delete";

	EXPECT(means("cleanup.policy=compact,delete,partitions=2", both));
	EXPECT(means("cleanup.policy=compact, delete partitions=2", both));
	EXPECT(means("cleanup.policy=[compact,delete] partitions=2", both));
	EXPECT(means("cleanup.policy='compact,delete' partitions=2", both));
	EXPECT(means("cleanup.policy=compact,delete.retention.ms=1",
				 "-1 -1 100 cleanup.policy=compact delete.retention.ms=1"));
}

TEST(new_topics_on_and_off)
{
	EXPECT(means("", "off") && means(" ", "off") && means("''", "off"));
	EXPECT(means("off", "off") && means(" None ", "off"));
	EXPECT(means("ON", "-1 -1 100") && means("partitions=default replicas=-1", "-1 -1 100"));
	EXPECT(means("max_per_day=7 retention.ms=-1", "-1 -1 7 retention.ms=-1"));
}
