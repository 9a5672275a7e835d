#include "postgres.h"

#include "unit.h"

#define TEST(name)                                                                                 \
	{                                                                                              \
#name, name                                                                                \
	}

static const struct
{
	const char *name;
	void (*run)(void);
} tests[] = {
	TEST(test_ledger_matches_its_model),
	TEST(test_backoff_grows_within_bounds),
	TEST(test_event_ids_sort_as_text),
	TEST(test_topic_names),
	TEST(test_json_values),
	TEST(test_json_mistakes),
	TEST(test_timestamps_match_the_c_library),
	TEST(test_unpacker_stops_at_its_end),
};

static uint64 state;
static int failures;

void
unit_expect(bool holds, const char *text, const char *file, int line)
{
	if (!holds && failures++ < 5)
		printf("%s:%d: expected %s\n", file, line, text);
}

uint64
unit_random(uint64 bound)
{
	state = state * UINT64CONST(6364136223846793005) + 1;
	return (state >> 16) % bound;
}

int
main(int argc, char **argv)
{
	uint64 seed = argc > 1 ? strtoull(argv[1], NULL, 10) : 1;
	int failed = 0;

	for (size_t i = 0; i < lengthof(tests); i++)
	{
		state = seed;
		failures = 0;
		tests[i].run();
		failed += failures > 0;
		printf("%s %s\n", failures ? "FAILED" : "ok", tests[i].name);
	}
	printf("%d passed, %d failed\n", (int) lengthof(tests) - failed, failed);
	return failed > 0;
}
