/* usage: unit [seed [part of the names of the tests to run]] */
#include <sanitizer/common_interface_defs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "unit.h"

static UnitTest *tests;
static UnitTest **end_of_tests = &tests;
static uint64_t state;
static int failures;

void
unit_register(UnitTest *test)
{
	*end_of_tests = test;
	end_of_tests = &test->next;
}

void
unit_expect(bool holds, const char *text, const char *file, int line)
{
	if (!holds && failures++ < 5)
		printf("%s:%d: expected %s\n", file, line, text);
}

void
unit_expect_text(const char *found, const char *wanted, const char *file, int line)
{
	if ((!found || strcmp(found, wanted) != 0) && failures++ < 5)
		printf("%s:%d: expected %s but found %s\n", file, line, wanted, found ? found : "NULL");
}

uint64_t
unit_random(uint64_t bound)
{
	state = state * UINT64_C(6364136223846793005) + 1;
	return (state >> 16) % bound;
}

int
main(int argc, char **argv)
{
	uint64_t seed = argc > 1 ? strtoull(argv[1], NULL, 10) : 1;
	int passed = 0, failed = 0;

	/* A sanitizer ends the process without flushing. */
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (const UnitTest *test = tests; test; test = test->next)
	{
		if (argc > 2 && !strstr(test->name, argv[2]))
			continue;
		state = seed;
		failures = 0;
		test->run();
		passed += failures == 0;
		failed += failures > 0;
		printf("%s %s\n", failures ? "FAILED" : "ok", test->name);
	}
	printf("%d passed, %d failed\n", passed, failed);
	return failed > 0 || passed == 0;
}

/* A failed Assert(). The arguments after the first differ between versions of the server. */
void
ExceptionalCondition(const char *condition)
{
	printf("assertion failed: %s\n", condition);
	__sanitizer_print_stack_trace();
	abort();
}
