/* A test registers itself, so a new test_*.c needs no entry elsewhere. Needs no server header. */
#ifndef PGLSN_UNIT_H
#define PGLSN_UNIT_H

#include <stdbool.h>
#include <stdint.h>

typedef struct UnitTest
{
	const char *name;
	void (*run)(void);
	struct UnitTest *next;
} UnitTest;

/* Followed by the body of the test. */
#define TEST(name)                                                                                 \
	static void test_##name(void);                                                                 \
	__attribute__((constructor)) static void register_##name(void)                                 \
	{                                                                                              \
		static UnitTest test = {#name, test_##name, 0};                                            \
		unit_register(&test);                                                                      \
	}                                                                                              \
	static void test_##name(void)

#define EXPECT(condition) unit_expect(condition, #condition, __FILE__, __LINE__)
#define EXPECT_TEXT(found, wanted) unit_expect_text(found, wanted, __FILE__, __LINE__)

extern void unit_register(UnitTest *test);
extern void unit_expect(bool holds, const char *text, const char *file, int line);
extern void unit_expect_text(const char *found, const char *wanted, const char *file, int line);

/* Below `bound`. Each test starts from the seed, so it does not depend on the others. */
extern uint64_t unit_random(uint64_t bound);

#endif
